"""Whole runs against the simulated fleet."""

import json
import shlex

import numpy as np
import pytest
from support.command import loadgen, run

FREE = ("--sim", "cost_scale=0.02")
PLAN = ("session", "agent", "turn", "call", "planned_prompt_tokens", "planned_output_tokens", "prompt_tokens", "wait_s")


def plan(result):
    return sorted(tuple(call[name] for name in PLAN) for call in result.calls)


def test_a_run_keeps_the_contract_and_report_rebuilds_it():
    result = run("smoke", "--users", 8, "--duration", "4s", "--sim", "cost_scale=0.2", "--json")
    summary, calls = result.summary, result.calls
    assert result.status == 0 and json.loads(result.stdout) == summary
    assert summary["valid"] and summary["simulated"] and not summary["warnings"]
    assert summary["calls"]["total"] == summary["calls"]["ok"] == len(calls) > 100
    assert summary["ttft_s"]["p50"] == pytest.approx(
        np.percentile([call["ttft_s"] for call in calls], 50, method="inverted_cdf")
    )
    assert summary["cache"]["stickiness"] == 1
    assert 0 <= summary["cache"]["ideal_hit_rate"] - summary["cache"]["hit_rate"] < 0.04
    assert 2 * 122 < summary["energy"]["mean_watts"] < 2 * 700
    assert summary["split"]["request_time"]["source"] == "engine"
    for name in ("prompt_tokens", "cached_tokens", "output_tokens"):
        assert summary["agreement"][name]["ours"] == summary["agreement"][name]["server"]
    assert {call["phase"] for call in result.records} == {"probe", "prime", "warmup", "measure"}
    assert all(call["output_tokens"] == 1 for call in result.records if call["phase"] == "prime")
    stamps = np.fromfile(result.folder / "chunks.bin", "<u4") / 1e6
    assert all(stamps[call["chunk_offset"]] == pytest.approx(call["ttft_s"], abs=2e-6) for call in calls)

    (result.folder / "summary.json").unlink()
    assert "SIMULATED" in loadgen("report", result.folder).stdout
    assert result.summary == summary


def test_the_plan_is_the_same_with_one_worker_or_two_and_from_the_recorded_command():
    one = run("smoke", "--sessions", 9, "--users", 4, "--seed", 3, *FREE, out="one")
    two = run(*shlex.split(one.description["command"])[2:], "--workers", 2, out="two")
    assert plan(one) == plan(two)
    assert {call["session"] for call in two.calls} == {f"s{n}" for n in range(9)}


def test_a_timed_run_joins_the_same_sessions_with_one_worker_or_two():
    runs = [run("demo", "--users", 6, "--duration", "2s", "--workers", n, *FREE, out=f"w{n}") for n in (1, 2)]
    primed = [sorted([c[name] for name in PLAN] for c in r.records if c["phase"] == "prime") for r in runs]
    assert primed[0] == primed[1] and any(call[3] > 0 for call in primed[0])
    resumed = [call for call in runs[1].calls if call["session"].startswith("j") and call["shares_with"]]
    assert resumed and all(call["cached_tokens"] > call["shared_tokens"] - 16 for call in resumed)


@pytest.mark.parametrize("tools_first", [False, True])
def test_a_second_run_with_the_same_seed_starts_cold(fleet, tools_first):
    url = fleet(replicas=1, cost_scale=0.02, tools_first=tools_first)
    first, second = (run("smoke", "--target", url, "--sessions", 2, "--users", 1, out=name) for name in "ab")
    assert second.calls[0]["cached_tokens"] == 0 and second.summary["simulated"]
    assert second.summary["cache"]["hit_rate"] == pytest.approx(first.summary["cache"]["hit_rate"], abs=0.01)


def test_affinity_off_loses_hits_and_a_gateway_that_ignores_the_header_is_named():
    common = ("smoke", "--sessions", 12, "--users", 6, "--sim", "replicas=4", *FREE)
    on, off = run(*common, out="on"), run(*common, "--affinity", "off", out="off")
    ignored = run(*common, "--sim", "affinity=off", out="ignored")
    assert on.summary["cache"]["hit_rate"] > off.summary["cache"]["hit_rate"] + 0.1
    assert [result.warned("affinity is not in effect") for result in (on, off, ignored)] == [0, 0, 1]


def test_open_arrivals_come_at_their_rate_over_two_workers():
    result = run("fixed", "--set", "output_tokens=5", "--rate", 60, "--duration", "4s", "--workers", 2, *FREE)
    gaps = np.diff(sorted(call["due_s"] for call in result.calls))
    assert result.summary["throughput"]["calls_per_s"] == pytest.approx(60, rel=0.2)
    assert gaps.std() == pytest.approx(gaps.mean(), rel=0.25)
    assert len({call["session"] for call in result.calls}) == len(result.calls)


def test_a_workload_too_large_for_the_window_is_scaled_and_says_so():
    result = run("copilot", "--sessions", 8, "--max-idle", 0, "--sim", "context_window=8192", *FREE)
    assert result.summary["calls"]["failed"] == 0
    assert (
        result.summary["calls"]["ok"]
        == json.loads(loadgen("inspect", "copilot", "--sessions", 8, "--json").stdout)["calls"]
    )
    assert "scaled by 0.0" in result.stderr and result.warned("upper bound") == 2
    assert not result.warned("off plan")


def test_a_mix_has_figures_per_class(tmp_path):
    (tmp_path / "mix.yaml").write_text("mix: {smoke: 1, fixed: 1}")
    (tmp_path / "run.yaml").write_text("workload: mix.yaml\nsessions: 16\nmax-idle: 10ms\nsim: {cost_scale: 0.01}")
    summary = run("--config", "run.yaml").summary
    assert sum(each["calls"]["ok"] for each in summary["classes"].values()) == summary["calls"]["ok"]
    assert summary["classes"]["fixed"]["cache"]["hit_rate"] == 0 < summary["classes"]["smoke"]["cache"]["hit_rate"]


def test_each_call_is_due_a_wait_after_what_it_depends_on():
    calls = run("smoke", "--sessions", 4, "--set", "subagents.session_share=1", *FREE).calls
    ended = {(c["session"], f"{c['agent']}/{c['call']}"): c["start_s"] + c["duration_s"] for c in calls}
    for call in calls:
        before = [f"{call['agent']}/{call['call'] - 1}" if call["call"] else call["parent"]]
        if before[0]:
            free_s = max(ended[call["session"], name] for name in before + [f"{sub}/1" for sub in call["joins"]])
            assert call["due_s"] == pytest.approx(free_s + call["wait_s"], abs=1e-5)
            assert call["start_s"] >= call["due_s"]
    assert sum(bool(call["joins"]) for call in calls) == 4
