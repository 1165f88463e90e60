"""Each metric's verdict, on made-up trials with a known difference."""

from dataclasses import replace

import numpy as np
import pytest
from verdict_calibration import Scenario, simulated_pairs

from loadgen.analysis.comparison.arms import BothArms
from loadgen.analysis.comparison.judging import overall_verdict
from loadgen.analysis.comparison.measure import measure
from loadgen.analysis.comparison.metric import MetricName, Verdict
from loadgen.analysis.comparison.tolerance import Tolerance


def pairs(slowdown=1.0, trials=6, noise=0.01):
    scenario = Scenario(noise=noise, slowdown=slowdown, trials=trials, chance_misses=0.0)
    return simulated_pairs(np.random.default_rng(1), scenario)


def with_new_calls(change):
    return [BothArms(pair.base, replace(pair.new, calls=change(pair.new.calls))) for pair in pairs()]


def without_energy(trial):
    return replace(trial, window_parts=trial.window_parts.assign(joules=np.nan))


@pytest.mark.parametrize(
    ("slowdown", "verdict"),
    [(1.0, Verdict.PASS), (0.7, Verdict.PASS), (1.1, Verdict.INCONCLUSIVE), (1.25, Verdict.REGRESSION)],
)
def test_a_verdict_needs_evidence_either_way(slowdown, verdict):
    metrics = measure(pairs(slowdown), Tolerance())
    tpot = metrics[MetricName.TPOT_P50]
    assert overall_verdict(metrics) == verdict
    assert tpot.low < slowdown < tpot.high
    assert metrics[MetricName.TTFT_P50].better == (slowdown < 1)


def test_the_tolerance_is_the_users():
    generous = Tolerance(median="40%", tail="50%", throughput="30%", energy="40%")
    assert overall_verdict(measure(pairs(1.25), generous)) == Verdict.PASS


def test_noise_between_trials_widens_the_interval_and_says_how_much_more_to_run():
    quiet = measure(pairs(noise=0.0), Tolerance())[MetricName.TPOT_P50]
    noisy = measure(pairs(noise=0.15), Tolerance())[MetricName.TPOT_P50]
    assert quiet.high / quiet.low < 1.1
    assert noisy.high / noisy.low > 1.1
    assert noisy.verdict == Verdict.INCONCLUSIVE
    assert noisy.more_running > 1


def test_no_failure_in_few_calls_is_a_bound_and_not_a_pass():
    (pair,) = pairs(trials=1)
    short = pair.map(lambda trial: replace(trial, calls=trial.calls.head(100).assign(failed=False)))
    metric = measure([short], Tolerance())[MetricName.FAILURE_RATE]
    assert metric.verdict == Verdict.INCONCLUSIVE
    assert metric.points.difference_high == pytest.approx(0.03, abs=0.001)
    assert metric.more_running == pytest.approx(3, abs=0.1)


def test_failed_calls_count_as_slow_and_never_as_absent():
    def fail_the_slowest(calls):
        slowest = calls["ttft"] > calls["ttft"].quantile(0.8)
        return calls.assign(failed=slowest, ttft=calls["ttft"].mask(slowest, np.inf))

    metrics = measure(with_new_calls(fail_the_slowest), Tolerance())
    assert metrics[MetricName.FAILURE_RATE].verdict == Verdict.REGRESSION
    assert metrics[MetricName.TTFT_P95].verdict == Verdict.REGRESSION
    assert metrics[MetricName.TTFT_P95].new is None


def test_latency_is_compared_on_the_calls_that_both_arms_reached():
    metrics = measure(with_new_calls(lambda calls: calls[calls["prompt"] < 50_000]), Tolerance())
    assert metrics[MetricName.TPOT_P50].ratio == pytest.approx(1, abs=0.03)


def test_a_metric_that_neither_arm_measured_is_left_out():
    metrics = measure([pair.map(without_energy) for pair in pairs()], Tolerance())
    assert metrics[MetricName.ENERGY_PER_TOKEN].verdict == Verdict.NOT_MEASURED
    assert overall_verdict(metrics) == Verdict.PASS


def test_a_metric_that_only_one_arm_measured_is_inconclusive():
    metrics = measure([BothArms(pair.base, without_energy(pair.new)) for pair in pairs()], Tolerance())
    assert overall_verdict(metrics) == Verdict.INCONCLUSIVE


def test_a_gap_in_the_telemetry_does_not_take_a_metric_out_of_the_gate():
    first, *others = pairs(1.25)
    metrics = measure([first.map(without_energy), *others], Tolerance())
    assert metrics[MetricName.ENERGY_PER_TOKEN].verdict == Verdict.REGRESSION


def test_an_arm_that_leaves_out_its_misses_has_no_hit_rate_to_pass_on():
    hiding = with_new_calls(lambda calls: calls.assign(cached=calls["cached"].where(calls["cached"] > 0)))
    assert measure(hiding, Tolerance())[MetricName.CACHE_HIT_RATE].verdict == Verdict.INCONCLUSIVE


@pytest.mark.parametrize(("base", "new", "verdict"), [(0, 0.2, Verdict.REGRESSION), (0.2, 0, Verdict.INCONCLUSIVE)])
def test_a_stall_is_a_regression_unless_the_base_stalled(base, new, verdict):
    (pair,) = pairs(trials=1)
    stalled = BothArms(replace(pair.base, stalled_share=base), replace(pair.new, stalled_share=new))
    assert measure([stalled], Tolerance())[MetricName.STALL_RATE].verdict == verdict
