"""Why the cache missed, and where a turn's time went."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import run

from loadgen.analysis.cache.causes import CAUSES, causes, earlier_rows
from loadgen.analysis.fleet.replicas import Replica
from loadgen.analysis.latency.turns import PARTS
from loadgen.store.call import Call
from loadgen.store.run import _table

QUICK = ("demo", "--sessions", 24, "--max-idle", "20ms", "--sim", "cost_scale=0.05", "--set", "subagents=null")


def call(number, prompt, cached, replica="a", **rest):
    basics = {"session": "s", "agent": "main", "phase": "measure", "outcome": "ok", "prefix": "p", "duration_s": 0.9}
    times = {"due_s": number, "start_s": number, "ttft_s": 0.5}
    return Call(call=number, prompt_tokens=prompt, cached_tokens=cached, replica=replica, **basics | times | rest)


def explained(*calls, doubt=None):
    table = _table(map(asdict, calls))
    replicas = [Replica(name, rows, doubt=doubt) for name, rows in table.groupby("replica").indices.items()]
    return causes(table, replicas, 16, earlier_rows(table))


def last(*calls, **options):
    return {cause: tokens for cause, tokens in explained(*calls, **options).iloc[-1].items() if tokens}


FIRST = call(0, 1000, 0)
FOLLOWS = {"shares_with": "main/0", "shared_tokens": 1000, "shared_reply_tokens": 200}


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (call(1, 1500, 1184, **FOLLOWS), {"hit": 1184, "uncacheable": 16, "new": 300}),
        (call(1, 1500, 992, **FOLLOWS), {"hit": 992, "uncacheable": 208, "new": 300}),
        (call(1, 1500, 400, **FOLLOWS), {"hit": 400, "evicted": 800, "new": 300}),
        (call(1, 1500, 0, "b", **FOLLOWS), {"other_replica": 1200, "new": 300}),
        (call(1, 1500, 0, None, **FOLLOWS), {"unknown": 1200, "new": 300}),
        (call(1, 1500, 0, start_s=0.1, **FOLLOWS), {"in_flight": 1200, "new": 300}),
        (call(1, 1500, 0, rewrite="model_switch", new_tokens=300), {"model_switch": 1200, "new": 300}),
        (call(1, 900, 400, rewrite="compaction", new_tokens=0, prefix_tokens=400), {"hit": 400, "rewritten": 500}),
    ],
    ids=["block", "reply", "evicted", "routed", "nameless", "in flight", "switch", "compaction"],
)
def test_each_cause(second, expected):
    assert last(FIRST, second) == expected


def test_a_session_that_comes_back_to_a_replica_has_both_causes():
    third = call(2, 2000, 800, shares_with="main/1", shared_tokens=1500)
    calls = (FIRST, call(1, 1500, 0, "b", **FOLLOWS), third)
    assert last(*calls) == {"hit": 800, "evicted": 400, "other_replica": 300, "new": 500}
    assert last(*calls, doubt="it may be a Service") == {"hit": 800, "unknown": 400, "other_replica": 300, "new": 500}


TOKENS = st.integers(0, 3000)
FIELDS = st.fixed_dictionaries(
    {
        "prompt": TOKENS,
        "cached": TOKENS,
        "replica": st.sampled_from(["a", "b", None]),
        "shares_with": st.sampled_from([None, "main/0", "main/1", "main/3", "sub1/0"]),
        "rewrite": st.sampled_from([None, "compaction", "model_switch"]),
        "start_s": st.floats(0, 3),
    }
    | dict.fromkeys(["prefix_tokens", "shared_tokens", "shared_reply_tokens", "new_tokens"], TOKENS)
)


@given(st.lists(FIELDS, min_size=1, max_size=6), st.sampled_from([None, "doubted"]))
def test_every_prompt_token_has_exactly_one_cause(rows, doubt):
    calls = sorted((call(number, **row) for number, row in enumerate(rows)), key=lambda each: each.start_s)
    table = explained(*calls, doubt=doubt)
    assert list(table.columns.sort_values()) == sorted(CAUSES) and (table >= 0).all(axis=None)
    assert list(table.sum(axis=1)) == [each.prompt_tokens for each in calls]


def loss(summary):
    """Each cause's share of the tokens that an ideal cache would have held, and this one did not."""
    tokens, cache = summary["cache"]["tokens"], summary["cache"]
    assert sum(count or 0 for count in tokens.values()) == summary["plan"]["prompt_tokens"]["actual"]
    lost = cache["ideal_hit_rate"] * summary["plan"]["prompt_tokens"]["actual"] - tokens["hit"]
    assert lost > 0.05 * tokens["hit"]
    return {cause: None if count is None else count / lost for cause, count in tokens.items()}


def kinds(summary):
    return [finding["kind"] for finding in summary["findings"]]


def test_routing_alone():
    summary = run(*QUICK, "--sim", "replicas=4", "--sim", "affinity=off").summary
    assert loss(summary)["other_replica"] >= 0.9 and summary["cache"]["tokens"]["evicted"] == 0
    assert "affinity" in kinds(summary)


def test_eviction_alone():
    summary = run(*QUICK, "--sim", "replicas=1", "--sim", "kv_tokens=40k").summary
    assert loss(summary)["evicted"] >= 0.9 and "eviction" in kinds(summary)
    cache = summary["cache"]
    assert sum(each["calls"] for each in cache["by_situation"].values()) == summary["calls"]["ok"]


def test_a_deployment_that_hides_two_replicas_never_shows_eviction():
    summary = run(*QUICK, "--sim", "one_deployment=true", "--sim", "affinity=off").summary
    assert loss(summary)["unknown"] >= 0.9 and summary["cache"]["tokens"]["evicted"] == 0
    assert "may stand for several" in summary["missing"]["split.gpu_time.prefill_share"]
    assert kinds(summary) == ["unknown_loss"]


def test_without_cached_tokens_per_call_the_metrics_totals_are_used():
    summary = run(*QUICK, "--sim", "report_cached=false", "--sim", "affinity=off").summary
    cache = summary["cache"]
    assert (cache["hit_rate"], cache["tokens_from"], cache["tokens"]["evicted"]) == (None, "metrics", None)
    assert cache["tokens"]["hit"] == pytest.approx(summary["agreement"]["cached_tokens"]["server"], rel=0.03)
    assert loss(summary)["other_replica"] > 0.75 and "no hit rate by situation" in cache["note"]


def test_the_parts_of_each_turn_add_up_to_its_latency(serve):
    def answer(call):
        overhead = {"x-litellm-overhead-duration-ms": "2"}
        return call.refuse(500, "no") if call.number % 11 == 10 else call.answer(headers=overhead, gap_s=0.003)

    result = run("smoke", "--target", serve(answer).url, "--sessions", 12)
    turns = pd.read_csv(result.folder / "turns.csv")
    parts = turns[[f"{part}_s" for part in PARTS]]
    assert len(turns) == 24 and np.allclose(parts.sum(axis=1), turns["latency_s"], atol=1e-4)
    assert (parts.drop(columns="queue_s").sum() > 0).all() and (parts > -1e-4).all(axis=None)
    assert result.summary["turn_time"]["mean"]["queue_s"] is None
