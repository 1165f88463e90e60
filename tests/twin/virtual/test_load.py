"""Loads on a twin, in virtual time."""

import orjson
import pytest
from support.twin import simulated

from loadgen.protocols.dialect import Dialect
from loadgen.protocols.outcome import Outcome
from loadgen.protocols.prompt import Conversation, PromptStyle
from loadgen.sessions.runtime import TextKeys
from loadgen.sim import tokens
from loadgen.store.stop import StopCause
from loadgen.traces.source import load_workload
from loadgen.twin.virtual.prompts import AgentPrompts
from loadgen.workload.scaling import Template

SESSIONS = {"workload": "smoke", "sessions": 12, "users": 4}
FIXED = {"workload": "fixed", "set": {"prompt_tokens": 2000, "output_tokens": 100, "think_time": 0}}


def hit_rate(calls):
    return calls["cached_tokens"].sum() / calls["prompt_tokens"].sum()


@pytest.mark.parametrize(
    "changes",
    [{}, {"retrieval.tokens": 300}, {"model_switch_share": 0.5}, {"edit_share": 0.3}, {"reasoning_share": 0.5}],
    ids=str,
)
def test_prompts_share_what_their_real_text_would(changes):
    agent = max(
        (load_workload("smoke", changes | {"tools.count": 0}).session(0, index).agents[0] for index in range(9)),
        key=lambda agent: len(agent.steps),
    )
    conversation = Conversation(PromptStyle("salt", Dialect(["sim"]), Template(base_tokens=5, user_tokens=4)), 1, agent)
    prompts = AgentPrompts(agent, TextKeys(1, None))
    texts = [tokens.render(orjson.loads(b"".join(conversation.body(call))), False) for call in range(len(agent.steps))]
    contents = [prompts.content(call, output_tokens=0) for call in range(len(agent.steps))]
    for call in range(1, len(agent.steps)):
        common_bytes = next(
            (at for at, pair in enumerate(zip(*texts[call - 1 : call + 1], strict=False)) if pair[0] != pair[1]),
            len(texts[call - 1]),
        )
        common_tokens = len(tokens.token_starts(texts[call][:common_bytes]))
        assert contents[call].ends[-1] == agent.steps[call].prompt_tokens
        assert contents[call].common_tokens(contents[call - 1]) == pytest.approx(common_tokens, abs=12)


def test_every_planned_call_is_made_and_a_reply_that_is_sent_back_hits_the_cache():
    calls = simulated(SESSIONS).calls
    workload = load_workload("smoke")
    assert len(calls) == sum(len(workload.session(0, index).steps) for index in range(12))
    assert (calls["outcome"] == Outcome.OK).all()
    follow_ups = calls[calls["shared_reply_tokens"] > 0]
    reusable = follow_ups["shared_tokens"] + follow_ups["shared_reply_tokens"] - 1  # the last token has no KV
    assert follow_ups["cached_tokens"].tolist() == (reusable // 16 * 16).tolist()


def test_only_routing_by_session_needs_the_session_header_to_keep_the_cache():
    def rate(routing, affinity=True):
        return hit_rate(simulated(SESSIONS | {"affinity": affinity}, replicas=4, routing=routing).calls)

    assert rate("session", affinity=False) == rate("random")
    assert rate("session") > rate("random") + 0.05
    assert rate("cache_aware", affinity=False) > rate("random") + 0.05


def test_a_host_tier_saves_what_a_small_cache_evicts():
    load = {"workload": "copilot", "users": 30, "duration": 1800}
    assert hit_rate(simulated(load, offload_tokens="10M").calls) > hit_rate(simulated(load).calls) + 0.02


def test_a_prefill_engine_computes_the_prompts_and_their_kv_takes_time_to_move():
    load = FIXED | {"users": 1, "sessions": 1}
    (quick,) = simulated(load, prefill_replicas=1, transfer_tokens_per_s="1B").calls["ttft_s"]
    (slow,) = simulated(load, prefill_replicas=1, transfer_tokens_per_s=1999).calls["ttft_s"]
    assert slow - quick == pytest.approx(1.0, abs=1e-4)


def test_a_client_retries_what_a_full_gateway_refuses():
    load = FIXED | {"users": 2, "sessions": 2, "set": FIXED["set"] | {"client.retries": 3}}
    calls = simulated(load, max_in_flight=1, retry_after=2).calls
    assert calls["outcome"].tolist() == [Outcome.OK, Outcome.OVERLOADED, Outcome.OK]
    assert calls["retried"].tolist() == [False, True, False]
    assert calls["wait_s"].iloc[-1] == 2


def test_calls_to_a_frozen_fleet_time_out_and_stop_the_run():
    result = simulated(FIXED | {"users": 8, "duration": 600, "timeout": 5}, freeze_after=30)
    assert result.stop.cause is StopCause.FAILURES
    assert result.calls["duration_s"][result.calls["outcome"] == Outcome.TIMEOUT].tolist()[0] == pytest.approx(5)


def test_calls_that_outlast_the_drain_are_cancelled():
    result = simulated(FIXED | {"users": 3, "duration": 10, "drain": 0.01})
    cancelled = result.calls[result.calls["outcome"] == Outcome.CANCELLED]
    assert (cancelled["start_s"] + cancelled["duration_s"]).tolist() == pytest.approx([result.window.end_s + 0.01] * 3)
