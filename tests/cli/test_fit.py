"""`loadgen fit` on large traces. tests/workload/fitting has the quick and exact tests of fitting."""

from pathlib import Path

import pytest
from support.command import assert_refused, invoke, loadgen, public_trace
from support.traces import jsonl, saved

from loadgen.store.records import to_json
from loadgen.traces.source import load_workload
from loadgen.workload.shape import measure_shape
from loadgen.workload.sharing import planned_calls
from loadgen.workload.steady import timeline


def assert_alike(trace, synthetic, session_figures):
    for name in ("prompt_tokens", "output_tokens"):
        for figure in ("p50", "p90"):
            assert synthetic[name][figure] == pytest.approx(trace[name][figure], rel=0.15), (name, figure)
    for figure in session_figures:
        assert synthetic["calls_per_session"][figure] == pytest.approx(trace["calls_per_session"][figure], rel=0.15)
    assert synthetic["ideal_hit_rate"] == pytest.approx(trace["ideal_hit_rate"], abs=0.03)


def spend_log(sessions):
    rows = []
    for index, session in enumerate(sessions):
        times = timeline(session)
        for agent, call, step, shared in planned_calls(session):
            cached_tokens = max(step.head.tokens, shared.tokens + shared.reply_tokens)
            span = times[agent.name][call]
            row = {
                "startTime": 1.8e9 + span.start_s,
                "endTime": 1.8e9 + span.end_s,
                "session_id": f"alice-{index}",
                "metadata": {"usage_object": {"cache_read_input_tokens": cached_tokens}},
                "prompt_tokens": step.prompt_tokens,
                "completion_tokens": step.output_tokens,
            }
            rows.append(row)
    return jsonl(rows)


def test_a_profile_that_exists_is_left_alone():
    Path("fitted.yaml").write_text("my edits")
    assert_refused(invoke("fit", "trace.jsonl"), "fitted.yaml exists")
    assert Path("fitted.yaml").read_text() == "my edits"


@pytest.mark.slow
def test_a_profile_fitted_to_weka_is_like_it_on_other_seeds_too():
    fitted = loadgen("fit", public_trace("weka"), "--json").json
    other_seed = loadgen("inspect", "fitted.yaml", "--seed", 5, "--json").json
    assert_alike(fitted["trace"], other_seed, ["mean"])
    assert fitted["sizing"]["calls_per_hour_of_work"] > 0
    assert len(fitted["sizing"]["hit_rate_over_time"]) > 1


@pytest.mark.slow
def test_a_profile_fitted_to_2000_copilot_sessions_recovers_them_and_holds_no_identity(tmp_path):
    copilot = load_workload("copilot")
    sessions = [copilot.session(3, index) for index in range(2000)]
    fitted = invoke("fit", saved(tmp_path, spend_log(sessions), "alice.jsonl"), "--json").json
    assert_alike(to_json(measure_shape(sessions)), fitted["synthetic"], ["p50", "mean", "p90"])
    assert "alice" not in Path("fitted.yaml").read_text()
