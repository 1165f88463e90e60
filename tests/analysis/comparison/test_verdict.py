"""Verdicts, on made-up trials with a known difference and on whole runs."""

import json
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
import verdict_calibration as made_up
from support.browser import opened
from support.command import TINY, loadgen, run

from loadgen.analysis.comparison.behaviour import behaviour
from loadgen.analysis.comparison.metrics import Tolerance, measure, overall


def pairs(slowdown=1.0, trials=6, sessions=150, noise=0.01):
    rng = np.random.default_rng(1)
    plans = [made_up.plan(rng, sessions) for _ in range(trials)]
    return [tuple(made_up.play(work, rng, noise, pace, 0.0) for pace in (1, slowdown)) for work in plans]


def changed(arms, change):
    return [(base, replace(new, calls=change(new.calls))) for base, new in arms]


@pytest.mark.parametrize(
    ("slowdown", "verdict"), [(1.0, "pass"), (0.7, "pass"), (1.1, "inconclusive"), (1.25, "regression")]
)
def test_a_verdict_needs_evidence_either_way(slowdown, verdict):
    metrics = measure(pairs(slowdown), Tolerance())
    assert overall(metrics) == verdict and metrics["tpot_p50"]["low"] < slowdown < metrics["tpot_p50"]["high"]
    assert metrics["ttft_p50"]["better"] == (slowdown < 1)


def test_the_tolerance_is_the_users():
    assert overall(measure(pairs(1.25), Tolerance(median="40%", tail="50%", throughput="30%", energy="40%"))) == "pass"


def test_noise_between_trials_widens_the_interval_and_says_how_much_more_to_run():
    quiet, noisy = (measure(pairs(noise=noise), Tolerance())["tpot_p50"] for noise in (0.0, 0.15))
    assert noisy["high"] / noisy["low"] > 1.1 > quiet["high"] / quiet["low"]
    assert noisy["verdict"] == "inconclusive" and noisy["more_running"] > 1


def test_no_failure_in_few_calls_is_a_bound_and_not_a_pass():
    arms = [tuple(replace(t, calls=t.calls.head(100).assign(failed=False)) for t in pair) for pair in pairs(trials=1)]
    metric = measure(arms, Tolerance())["failure_rate"]
    assert (metric["verdict"], metric["difference_high"]) == ("inconclusive", pytest.approx(0.03, abs=0.001))
    assert metric["more_running"] == pytest.approx(3, abs=0.1)


def test_failed_calls_count_as_slow_and_never_as_absent():
    def fail_the_slowest(calls):
        slowest = calls["ttft"] > calls["ttft"].quantile(0.8)
        return calls.assign(failed=slowest, ttft=calls["ttft"].mask(slowest, np.inf))

    metrics = measure(changed(pairs(), fail_the_slowest), Tolerance())
    assert [metrics[name]["verdict"] for name in ("ttft_p95", "failure_rate")] == ["regression"] * 2
    assert metrics["ttft_p95"]["new"] is None


def test_latency_is_compared_on_the_calls_that_both_arms_reached():
    metrics = measure(changed(pairs(), lambda calls: calls[calls["prompt"] < 50_000]), Tolerance())
    assert metrics["tpot_p50"]["ratio"] == pytest.approx(1, abs=0.03)


def test_a_metric_that_neither_arm_measured_is_left_out_and_one_that_one_did_is_not():
    def blind(trial):
        return replace(trial, blocks=trial.blocks.assign(joules=np.nan))

    neither = measure([(blind(base), blind(new)) for base, new in pairs()], Tolerance())
    assert (neither["energy_per_token"]["verdict"], overall(neither)) == ("not_measured", "pass")
    assert overall(measure([(base, blind(new)) for base, new in pairs()], Tolerance())) == "inconclusive"


def test_a_gap_in_the_telemetry_does_not_take_a_metric_out_of_the_gate():
    arms = pairs(1.25)
    arms[0] = tuple(replace(trial, blocks=trial.blocks.assign(joules=np.nan)) for trial in arms[0])
    assert measure(arms, Tolerance())["energy_per_token"]["verdict"] == "regression"


def test_an_arm_that_leaves_out_its_misses_has_no_hit_rate_to_pass_on():
    arms = changed(pairs(), lambda calls: calls.assign(cached=calls["cached"].where(calls["cached"] > 0)))
    assert measure(arms, Tolerance())["cache_hit_rate"]["verdict"] == "inconclusive"


def test_tool_checks_that_were_rate_limited_prove_nothing():
    def arm(outcome):
        checks = [{"valid": False, "outcome": outcome, "finish_reason": None, "output_tokens": None}] * 12
        return SimpleNamespace(description={"tool_checks": checks})

    assert [each["verdict"] for each in behaviour([(arm("rate_limited"), arm("ok"))])["checks"].values()] == [
        "inconclusive"
    ]


def compare(*args):
    result = loadgen("compare", *args, "--json")
    return result.status, json.loads(result.stdout)


def test_two_runs_pass_only_on_equal_work(serve):
    def cached_by_the_gateway(call):
        call.answer(headers={"x-litellm-cache-key": "k"} if call.number == 7 else {})

    flags = (*TINY, "--sessions", 400, "--set", "output_tokens=10")
    run(*flags, "--target", serve().url, out="base")
    status, same = compare("base", "base")
    assert (status, same["verdict"]) == (0, "pass") and "cannot see run-to-run noise" in same["notes"][0]
    assert same["metrics"]["ttft_p95"].keys() >= {"base", "new", "ratio", "low", "high", "verdict"}
    others = {
        "70% shorter": (lambda call: call.answer(3), ()),
        "response cache": (cached_by_the_gateway, ()),
        "differ in users": (lambda call: call.answer(), ("--users", 7)),
        "not valid": (lambda call: call.answer(), ("--token-budget", "30k")),
    }
    for number, (obstacle, (answer, more)) in enumerate(others.items()):
        run(*flags, *more, "--target", serve(answer).url, out=f"new{number}")
        status, found = compare("base", f"new{number}")
        assert status in ((1, 3) if "shorter" in obstacle else (3,)) and obstacle in " ".join(found["obstacles"])


@pytest.mark.slow
def test_a_regression_is_explained_in_every_kind_of_output(tmp_path):
    flags = ("demo", "--sessions", 24, "--max-idle", "20ms", "--sim", "cost_scale=0.15", "--sim", "replicas=1")
    run(*flags, "--sim", "model=<b>one</b>", out="base")
    run(*flags, "--sim", "kv_tokens=45k", out="new")
    status, found = compare("base", "new", "--out", "verdict")
    assert status == 1 and found["simulated"] and found["differences"]["engine.kv_cache_size_tokens"]["new"] == "44992"
    assert any(
        text.startswith("TTFT rose because the hit rate fell") and "loss is eviction" in text
        for text in found["explanations"]
    )
    assert json.loads((tmp_path / "verdict/comparison.json").read_text()) == found
    cases = {case.get("name"): case for case in ElementTree.parse("verdict/junit.xml").iter("testcase")}
    assert cases["cache_hit_rate"].find("failure") is not None and cases["verdict"].find("failure") is not None
    assert "SIMULATED: REGRESSION" in (tmp_path / "verdict/comparison.md").read_text()
    with opened("verdict/comparison.html", 375) as page:
        assert page.locator(".chart .plot-container").count() >= 3 and "<b>one</b>" in page.inner_text("#arms")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


@pytest.mark.parametrize(("args", "word"), [((".", "."), "neither a run"), (("a", "b", "--tolerance", "p95=1"), "p95")])
def test_bad_input(args, word):
    result = loadgen("compare", *args)
    assert result.status == 2 and word in result.stderr
