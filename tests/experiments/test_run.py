"""Whole runs against the simulated fleet. Each ends after a count of sessions or of tokens, and never by the clock."""

from pathlib import Path

import numpy as np
import pytest
from support.command import invoke, run
from support.flags import arguments_of

FAST = ("--sim", "cost_scale=0.02")
NO_PAUSES = ("--max-idle", 0)
PLANNED = (
    "session",
    "agent",
    "turn",
    "call",
    "planned_prompt_tokens",
    "planned_output_tokens",
    "prompt_tokens",
    "wait_s",
)


def planned(calls):
    """A session has a rest before it only if its user had an earlier one, and users take sessions as they come free."""
    calls = [call | {"wait_s": 0} if call["call"] == 0 else call for call in calls]
    return sorted(tuple(call[name] for name in PLANNED) for call in calls)


def in_phase(result, phase):
    return [call for call in result.records if call["phase"] == phase]


def test_a_run_keeps_the_contract_and_report_rebuilds_it():
    result = run("smoke", "--users", 8, "--sessions", 24, "--sim", "cost_scale=0.2", "--json")
    summary = result.summary
    calls = result.calls
    result.assert_run_status(0)
    assert result.json == summary
    assert summary["complete"]
    assert summary["simulated"]
    assert result.description["warnings"] == []
    assert summary["calls"]["total"] == summary["calls"]["ok"] == len(calls) > 100
    median_ttft_s = np.percentile([call["ttft_s"] for call in calls], 50, method="inverted_cdf")
    assert summary["ttft_s"]["p50"] == pytest.approx(median_ttft_s)
    assert summary["cache"]["stickiness"] == 1
    assert 0 <= summary["cache"]["ideal_hit_rate"] - summary["cache"]["hit_rate"] < 0.08
    assert 2 * 122 < summary["energy"]["mean_watts"] < 2 * 700
    assert summary["split"]["request_time"]["source"] == "engine"
    for name in ("prompt_tokens", "cached_tokens", "output_tokens"):
        assert summary["agreement"][name]["ours"] == summary["agreement"][name]["server"]
    chunk_times_s = np.fromfile(result.folder / "chunks.bin", "<u4") / 1e6
    for call in calls:
        assert chunk_times_s[call["chunk_offset"]] == pytest.approx(call["ttft_s"], abs=2e-6)

    (result.folder / "summary.json").unlink()
    assert "SIMULATED" in invoke("report", result.folder).stdout
    assert result.summary == summary


def test_the_plan_is_the_same_with_one_worker_or_two_and_from_the_recorded_command():
    one = run("smoke", "--sessions", 9, "--users", 4, "--seed", 3, "--max-idle", "20ms", *FAST, out="one")
    two = run(*arguments_of(one.description["command"]), "--workers", 2, out="two")
    assert planned(one.calls) == planned(two.calls)
    assert {call["session"] for call in two.calls} == {f"s{n}" for n in range(9)}


@pytest.mark.slow
def test_a_timed_run_joins_the_same_sessions_with_one_worker_or_two():
    timed = ("smoke", "--users", 6, "--duration", "1h", "--token-budget", "60k", "--calibration", "off", *FAST)
    one = run(*timed, "--workers", 1, "--warmup", "1h", out="one")
    two = run(*timed, "--workers", 2, "--warmup", 0, out="two")
    assert {call["phase"] for call in one.records} == {"probe", "prime", "warmup"}
    assert {call["phase"] for call in two.records} == {"probe", "prime", "measure"}

    primed = in_phase(two, "prime")
    assert planned(primed) == planned(in_phase(one, "prime"))
    assert any(call["call"] > 0 for call in primed)
    assert all(call["output_tokens"] == 1 for call in primed)
    joined = [call for call in two.calls if call["session"].startswith("j") and call["outcome"] == "ok"]
    continued = [call for call in joined if call["shares_with"]]
    assert continued
    assert all(call["cached_tokens"] > call["shared_tokens"] - 16 for call in continued)


@pytest.mark.parametrize("tools_first", [False, True])
def test_a_second_run_with_the_same_seed_starts_cold(fleet, tools_first):
    url = fleet(replicas=1, cost_scale=0.02, tools_first=tools_first)
    flags = ("smoke", "--target", url, "--sessions", 2, "--users", 1, *NO_PAUSES)
    first = run(*flags, out="first")
    second = run(*flags, out="second")
    assert second.summary["simulated"]
    assert second.calls[0]["cached_tokens"] == 0
    assert second.summary["cache"]["hit_rate"] == pytest.approx(first.summary["cache"]["hit_rate"], abs=0.01)


def test_affinity_off_loses_hits_and_a_gateway_that_ignores_the_header_is_named():
    flags = ("smoke", "--sessions", 12, "--users", 6, "--sim", "replicas=4", *FAST, *NO_PAUSES)
    on = run(*flags, out="on")
    off = run(*flags, "--affinity", "off", out="off")
    ignored = run(*flags, "--sim", "affinity=off", out="ignored")
    assert on.summary["cache"]["hit_rate"] > off.summary["cache"]["hit_rate"] + 0.1
    assert [result.warned("affinity is not in effect") for result in (on, off, ignored)] == [0, 0, 1]


def test_open_arrivals_are_due_at_their_rate_over_two_workers():
    result = run("fixed", "--set", "output_tokens=5", "--rate", 200, "--sessions", 240, "--workers", 2, *FAST)
    gaps_s = np.diff(sorted(call["due_s"] for call in result.calls))
    assert gaps_s.mean() == pytest.approx(1 / 200, rel=0.2)
    assert gaps_s.std() == pytest.approx(gaps_s.mean(), rel=0.25)
    assert len({call["session"] for call in result.calls}) == len(result.calls) == 240


def test_a_workload_too_large_for_the_window_is_scaled_and_says_so():
    result = run("copilot", "--sessions", 8, *NO_PAUSES, "--sim", "context_window=8192", *FAST)
    assert result.summary["calls"]["failed"] == 0
    assert result.summary["calls"]["ok"] == invoke("inspect", "copilot", "--sessions", 8, "--json").json["calls"]
    assert "scaled by 0.0" in result.stderr
    assert result.warned("upper bound") == 2
    assert not result.warned("off plan")


def test_a_mix_has_figures_per_class():
    Path("mix.yaml").write_text("mix: {smoke: 1, fixed: 1}")
    Path("run.yaml").write_text("workload: mix.yaml\nsessions: 16\nmax-idle: 10ms\nsim: {cost_scale: 0.01}")
    summary = run("--config", "run.yaml").summary
    classes = summary["classes"]
    assert sum(figures["calls"]["ok"] for figures in classes.values()) == summary["calls"]["ok"]
    assert classes["fixed"]["cache"]["hit_rate"] == 0
    assert classes["smoke"]["cache"]["hit_rate"] > 0


def test_each_call_is_due_a_wait_after_what_it_depends_on():
    calls = run("smoke", "--sessions", 4, "--set", "subagents.session_share=1", *FAST).calls
    ended_s = {
        (call["session"], f"{call['agent']}/{call['call']}"): call["start_s"] + call["duration_s"] for call in calls
    }
    for call in calls:
        previous = f"{call['agent']}/{call['call'] - 1}" if call["call"] else call["parent"]
        if not previous:
            continue
        awaited = [previous, *(f"{subagent}/1" for subagent in call["joins"])]
        free_s = max(ended_s[call["session"], name] for name in awaited)
        assert call["due_s"] == pytest.approx(free_s + call["wait_s"], abs=1e-5)
        assert call["start_s"] >= call["due_s"]
    assert sum(bool(call["joins"]) for call in calls) == 4
