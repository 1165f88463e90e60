"""Built-in profiles against their published figures, and what synthesis promises."""

import json
import statistics
from collections import Counter

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import loadgen

from loadgen.traces.source import describe, load_workload, restore
from loadgen.workload import catalogue
from loadgen.workload.compact import compact
from loadgen.workload.library import builtin_names
from loadgen.workload.scaling import PromptScaling, Template, fitted, scale_for
from loadgen.workload.session import Catalogue
from loadgen.workload.shape import shape
from loadgen.workload.steady import SteadyState, timeline


def sessions(name, count, **changes):
    workload = load_workload(name, {key.replace("__", "."): value for key, value in changes.items()})
    return [workload.session(0, index) for index in range(count)]


def near(value):
    return pytest.approx(value, rel=0.15)


def test_copilot():
    figures = json.loads(loadgen("inspect", "copilot", "--sessions", 5000, "--json").stdout)
    assert figures["sessions"] == 5000
    assert figures["prompt_tokens"]["p50"] == near(68_000)
    assert (figures["calls_per_session"]["p50"], figures["calls_per_session"]["mean"]) == near((15, 40.6))
    assert (figures["turns_per_session"]["p50"], figures["turns_per_session"]["mean"]) == near((3, 6.1))
    assert figures["calls_per_turn"]["p50"] == near(4.5)
    assert figures["think_time_s"]["p50"] == near(4.1 * 60)
    assert figures["agent_initiated_share"] == pytest.approx(0.87, abs=0.03)
    assert figures["prompt_tokens"]["total"] / figures["output_tokens"]["total"] > 275
    assert 0.92 < figures["ideal_hit_rate"] < 0.98


def test_agentx():
    figures = shape(sessions("agentx", 2000))
    medians = [figures[name]["p50"] for name in ("prompt_tokens", "output_tokens", "calls_per_session")]
    assert medians == near([142_000, 444, 43])
    assert figures["subagent_session_share"] == pytest.approx(0.44, abs=0.03)
    assert figures["subagents_where_present"]["p50"] == 4
    assert figures["ideal_hit_rate"] > 0.96


def test_swe_bench():
    sample = sessions("swe-bench", 1000)
    figures = shape(sample)
    assert figures["calls_per_session"]["mean"] == near(62.4)
    assert 69_000 <= figures["prompt_tokens"]["mean"] <= 80_000
    assert 146_000 <= figures["prompt_tokens"]["max"] <= 166_000
    assert 1.5 <= figures["new_tokens"]["mean"] / figures["output_tokens"]["mean"] <= 7.3
    kept = sum(step.reply_tokens for session in sample for step in session.steps)
    assert 0.29 <= 1 - kept / figures["output_tokens"]["total"] <= 0.68


def test_rag_agent():
    assert shape(sessions("rag-agent", 2000))["ideal_hit_rate"] <= 0.01


def test_chat():
    figures = shape(sessions("chat", 5000))
    assert [figures["prompt_tokens"][p] for p in ("p50", "p95", "p99")] == near([600, 1200, 2500])
    assert [figures["output_tokens"][p] for p in ("p50", "p95", "p99")] == near([180, 500, 900])


def test_fixed_shares_a_prefix_only_when_asked():
    assert shape(sessions("fixed", 100))["ideal_hit_rate"] == 0
    assert shape(sessions("fixed", 100, shared_prefix_tokens=400))["ideal_hit_rate"] == pytest.approx(0.396)


def test_a_mix_follows_its_weights_and_has_figures_per_class(tmp_path):
    (tmp_path / "mix.yaml").write_text(
        "mix:\n  smoke: 1\n  people: {profile: chat, weight: 3, set: {output_tokens: 7}}"
    )
    classes = json.loads(loadgen("inspect", "mix.yaml", "--json").stdout)["classes"]
    assert classes["people"]["sessions"] == pytest.approx(750, abs=40)
    assert classes["people"]["output_tokens"]["max"] == 7
    assert classes["smoke"]["subagent_session_share"] > 0.3


@pytest.mark.parametrize("name", builtin_names())
def test_a_session_depends_on_seed_and_index_alone(name):
    workload = load_workload(name)
    elsewhere = restore(json.loads(json.dumps(describe(workload, name))))
    assert [workload.session(5, i) for i in range(20)][-1] == elsewhere.session(5, 19)
    assert name == "fixed" or workload.session(6, 19) != workload.session(5, 19)


@pytest.mark.parametrize("name", builtin_names())
def test_a_plan_in_its_compact_form_has_the_same_steps(name):
    for session in sessions(name, 10):
        small = compact(session)
        assert small.steps == session.steps
        for whole, kept in zip(session.agents, small.agents, strict=True):
            assert (kept.steps[-1], kept.steps[1:3]) == (whole.steps[-1], whole.steps[1:3])


def test_compaction_keeps_every_call_within_the_profiles_window():
    steps = [step for session in sessions("copilot", 300) for step in session.steps]
    assert max(step.prompt_tokens for step in steps) <= 0.85 * 128_000
    assert {step.prompt_tokens - step.head.tokens for step in steps if step.reset} == {12_800}


@pytest.mark.parametrize(
    ("changes", "rewrite"),
    [
        ({"tools__order": "reordered"}, "catalogue"),
        ({"tools__order": "filtered"}, "catalogue"),
        ({"model_switch_share": 1}, "model_switch"),
        ({"retrieval__tokens": 2000}, "retrieval"),
    ],
)
def test_rewrites_lower_the_ideal_hit_rate(changes, rewrite):
    plain, changed = shape(sessions("demo", 200)), shape(sessions("demo", 200, **changes))
    assert changed["rewrites"][rewrite] > 100
    assert changed["ideal_hit_rate"] < plain["ideal_hit_rate"] - 0.04


def test_tool_failures_lengthen_their_turns():
    sample = sessions("smoke", 500, subagents=None, calls_per_turn=2, tool_failures={"turn_share": 0.25})
    lengths = Counter(n for session in sample for n in Counter(step.turn for step in session.steps).values())
    assert lengths.keys() == {2, 8} and lengths[8] == near(250)


def test_a_parent_waits_for_its_subagents_or_runs_beside_them():
    def overlaps(session):
        times = timeline(session)
        child = times["sub1"]
        assert sorted(name for step in session.agents[0].steps for name in step.joins) == ["sub1", "sub2"]
        assert times["sub2"][0][0] == child[0][0]
        return any(child[0][0] <= start < child[-1][1] for start, _ in times["main"])

    common = {"subagents__session_share": 1, "calls_per_turn": 6}
    assert not any(map(overlaps, sessions("smoke", 50, **common)))
    assert sum(map(overlaps, sessions("smoke", 50, subagents__background_share=1, **common))) > 30


@given(st.integers(1, 400), st.integers(60, 2000))
def test_catalogues_have_the_size_asked_for_and_valid_schemas(size, each):
    tools = catalogue.build(Catalogue(1, size, size * each), size * each)
    functions = [json.loads(tool)["function"] for tool in tools]
    assert len({function["name"] for function in functions}) == size
    assert sum(map(catalogue.estimate_tokens, tools)) == pytest.approx(size * each, rel=0.05)
    jsonschema.validate(json.loads(catalogue.scripted_call(tools[-1])["arguments"]), functions[-1]["parameters"])


@pytest.mark.parametrize("name", ["copilot", "agentx", "swe-bench", "rag-agent"])
@pytest.mark.parametrize("window", [4096, 8192, 32_768])
def test_scaling_fits_the_window_and_keeps_the_calls(name, window):
    sample = sessions(name, 60)
    fit = PromptScaling(scale_for(sample[:30], window), window, Template({}, 14, 11, 56, 50, True, 59, 1.03))
    for session in sample:
        steps = fitted(session, fit).steps
        assert len(steps) == len(session.steps)
        assert max(step.prompt_tokens + step.output_tokens for step in steps) <= window


def test_the_steady_state_weighs_sessions_by_their_time():
    workload = load_workload("copilot")
    steady = SteadyState(workload, 0, float("inf"), with_gaps=True)
    entries = [steady.entry(user) for user in range(200)]
    joined = [len(workload.session(0, entry.plan).steps) for entry in entries if entry.agents]
    assert statistics.median(joined) > 3 * 15
    busy = [any(resume.busy_share for resume in entry.agents.values()) for entry in entries]
    assert 0 < statistics.mean(busy) < 0.1
