"""Why the cache missed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import synthetic
from support.command import run

from loadgen.analysis.cache.causes import Cause, causes, earlier_rows
from loadgen.analysis.fleet.replicas import Replica


def call(number, prompt, cached, replica="a", **changes):
    usual = {"call": number, "prefix": "p", "start_s": number, "ttft_s": 0.5, "duration_s": 0.9}
    return synthetic.call(prompt_tokens=prompt, cached_tokens=cached, replica=replica, **usual | changes)


def explained(*calls, doubt=None):
    table = synthetic.table(calls)
    replicas = [Replica(name, rows, doubt=doubt) for name, rows in table.groupby("replica").indices.items()]
    return causes(table, replicas, 16, earlier_rows(table))


def of_last(*calls, **options):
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
    assert of_last(FIRST, second) == expected


def test_a_session_that_comes_back_to_a_replica_has_both_causes():
    third = call(2, 2000, 800, shares_with="main/1", shared_tokens=1500)
    calls = (FIRST, call(1, 1500, 0, "b", **FOLLOWS), third)
    assert of_last(*calls) == {"hit": 800, "evicted": 400, "other_replica": 300, "new": 500}
    assert of_last(*calls, doubt="it may be a Service") == {
        "hit": 800,
        "unknown": 400,
        "other_replica": 300,
        "new": 500,
    }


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
    calls = sorted((call(number, **row) for number, row in enumerate(rows)), key=lambda record: record.start_s)
    table = explained(*calls, doubt=doubt)
    assert list(table.columns) == list(Cause)
    assert (table >= 0).all(axis=None)
    assert list(table.sum(axis=1)) == [record.prompt_tokens for record in calls]


@pytest.mark.parametrize(
    ("fleet", "cause"),
    [(["replicas=4", "affinity=off"], Cause.OTHER_REPLICA), (["replicas=1", "kv_tokens=40k"], Cause.EVICTED)],
    ids=["routing", "eviction"],
)
def test_the_one_fault_of_a_simulated_fleet_is_the_cause(fleet, cause):
    load = ("demo", "--sessions", 24, "--max-idle", "20ms", "--set", "subagents=null")
    summary = run(*load, "--sim", "cost_scale=0.05", *(f"--sim={setting}" for setting in fleet)).summary
    tokens = summary["cache"]["tokens"]
    prompt_tokens = summary["plan"]["prompt_tokens"]["actual"]
    lost = summary["cache"]["ideal_hit_rate"] * prompt_tokens - tokens["hit"]
    assert sum(tokens.values()) == prompt_tokens
    assert lost > 0.05 * tokens["hit"]
    assert tokens[cause] >= 0.9 * lost
