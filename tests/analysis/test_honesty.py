"""Runs in which a plausible figure would be a wrong one."""

import time

import numpy as np
import pytest
from support.command import TINY, loadgen, run
from support.mock import chunk, count_tokens
from support.streams import decode, ending, judged

from loadgen.analysis.gpu.steps import _spread_bursts
from loadgen.traces.source import load_workload


def test_part_of_a_fleets_gpus_gives_no_cost_per_token(fleet):
    url = fleet()
    result = run(
        "smoke", "--duration", "2s", "--target", url, "--gpu", f"{url}/gpu/metrics#gpu=0", "--gpu-hour-price", 2
    )
    assert result.summary["cost"]["total"] is None and result.summary["energy"]["joules_per_output_token"] is None
    assert result.warned("only 1 GPUs were sampled, for 2 replicas")


def test_sources_that_differ_only_in_their_query_are_both_sampled(serve):
    server = serve(pages={"/gpu": lambda: 'DCGM_FI_DEV_POWER_USAGE{gpu="0"} 100\n'})
    gpus = [f"--gpu={server.url}/gpu?host={host}" for host in "ab"]
    assert run(*TINY, "--duration", "1s", "--target", server.url, *gpus).summary["energy"][
        "mean_watts"
    ] == pytest.approx(200)


def test_calls_that_never_got_a_first_token_count_in_its_tail(serve):
    server = serve(lambda call: call.server.stopping.wait(30) if call.number % 4 == 3 else call.answer())
    flags = ("--rate", 60, "--duration", "2s", "--drain", "500ms")
    ttft = run(*TINY, "--target", server.url, *flags).summary["ttft_s"]
    assert ttft["p50"] is not None and ttft["p90"] is None and ttft["unfinished"] > 10


@pytest.mark.parametrize(("after_s", "outcome"), [(0, "resent"), (0.5, "connection_lost")])
def test_a_call_that_the_server_drops_has_its_line(serve, after_s, outcome):
    server = serve(lambda call: (time.sleep(after_s), call.hang_up()) if call.number == 1 else call.answer())
    result = run(*TINY, "--target", server.url, "--users", 1, "--sessions", 3)
    assert len(result.records) == len(server.posts)
    assert [call["outcome"] for call in result.records if call["outcome"] != "ok"] == [outcome]


def test_a_stalled_priming_call_does_not_hold_up_the_run(serve):
    server = serve(lambda call: call.server.stopping.wait(100) if call.number == 0 else call.answer())
    result = run("smoke", "--users", 8, "--target", server.url, "--duration", "1s", "--drain", "1s", timeout=60)
    assert result.status == 0 and result.warned("started cold")


def test_a_server_that_freezes_during_priming_is_given_up_by_its_own_pace(serve):
    server = serve(lambda call: call.server.stopping.wait(100) if call.number >= 4 else call.answer())
    result = run("copilot", "--users", 20, "--target", server.url, "--drain", "1s", timeout=90)
    assert result.status == 3 and "stalled on 4 priming calls" in result.summary["invalid_reasons"][0]


def test_a_server_that_stalls_on_every_priming_call_stops_the_run(serve):
    server = serve(lambda call: call.server.stopping.wait(100))
    result = run("smoke", "--users", 60, "--target", server.url, "--timeout", "1s", "--max-failure-rate", 1)
    assert result.status == 3 and "stalled on 4 priming calls" in result.summary["invalid_reasons"][0]
    assert len(server.load) < 20


def test_a_body_that_stays_open_after_done_ends_at_its_last_byte(serve):
    def open_ended(call):
        call.begin()
        call.write(chunk({"content": "a"}) + ending(1))
        call.server.stopping.wait(100)

    (call,) = run(*TINY, "--target", serve(open_ended).url, "--sessions", 1, timeout=60).calls
    assert call["outcome"] == "ok" and call["duration_s"] < 1


@pytest.mark.parametrize(("caching", "hit_share", "kind"), [("False", 0, ["caching_off"]), ("True", 0.8, [])])
def test_responses_with_no_hits_are_not_taken_for_eviction(serve, caching, hit_share, kind):
    def page():
        prompts = sum(count_tokens(body) for body, *_ in server.load)
        counts = {"prompt_tokens": prompts, "prefix_cache_queries": prompts, "prefix_cache_hits": hit_share * prompts}
        counts["generation_tokens"] = sum(body["max_tokens"] for body, *_ in server.load)
        config = f'vllm:cache_config_info{{enable_prefix_caching="{caching}"}} 1\n'
        return config + "".join(f"vllm:{name}_total {count}\n" for name, count in counts.items())

    server = serve(lambda call: (time.sleep(0.03), call.answer(cached=0)), pages={"/metrics": page})
    result = run("smoke", "--target", server.url, "--sessions", 6)
    assert [each["kind"] for each in result.summary["findings"] if each["kind"] in ("eviction", "caching_off")] == kind
    assert result.warned("counts are not used") == bool(hit_share)


def test_causes_cover_the_calls_that_gave_no_cached_tokens(serve):
    server = serve(lambda call: call.answer(cached=16 if call.number % 2 else None))
    summary = run("smoke", "--target", server.url, "--sessions", 3).summary
    assert sum(summary["cache"]["tokens"].values()) == summary["plan"]["prompt_tokens"]["actual"]


def test_credentials_in_the_body_or_a_bad_url_are_hidden(serve):
    server = serve(lambda call: call.refuse(400, f"bad {call.body['routes'][0]['api_key']}"))
    result = run(*TINY, "--target", server.url, "--sessions", 1, "--extra-body", "routes=[{api_key: planted-123}]")
    assert "bad [hidden]" in result.stdout and not any(b"planted" in f.read_bytes() for f in result.folder.iterdir())
    assert "s3cr" not in loadgen("run", "--target", "http://bob:s3cr/et@127.0.0.1:1").stderr


def test_reasoning_that_was_not_streamed_is_not_in_tpot():
    usage = {"completion_tokens": 100, "completion_tokens_details": {"reasoning_tokens": 90}}
    text = [(10 * n, chunk({"content": "a"})) for n in range(10)]
    assert decode(*text, (99, chunk({}, "stop", usage=usage))).tpot_s == pytest.approx(0.01)


def test_a_ping_may_hold_anything():
    assert judged(decode((1, b"event: ping\ndata: 12:00\n\n" + chunk({"content": "a"}) + ending(1))))[0] == "ok"


def test_chunks_that_a_stall_delivered_at_once_are_spread_back():
    arrived = np.array([0, 10, 20, 30, 60, 60, 60, 70, 80]) / 1000
    assert _spread_bursts(arrived, arrived == 0) * 1000 == pytest.approx(range(0, 90, 10))


def test_zero_means_none():
    changes = {"subagents.count": 0, "retrieval.tokens": 0}
    sessions = [load_workload("demo", changes).session(0, index) for index in range(20)]
    assert all(len(each.agents) == 1 and not each.steps[0].retrieved_tokens for each in sessions)
    assert not any(
        step.head.catalogue
        for step in load_workload("smoke", {"tools.count": 0, "subagents.session_share": 1}).session(0, 0).steps
    )
