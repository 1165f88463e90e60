"""From an interval to a verdict."""

import math

import pytest

from loadgen.analysis.comparison.arms import BothArms
from loadgen.analysis.comparison.intervals import Interval
from loadgen.analysis.comparison.judging import Worse, judge_difference, judge_ratio
from loadgen.analysis.comparison.metric import Verdict


@pytest.mark.parametrize(
    ("low", "high", "worse", "verdict"),
    [
        (0.95, 1.09, Worse.HIGHER, Verdict.PASS),
        (1.05, 1.15, Worse.HIGHER, Verdict.INCONCLUSIVE),
        (1.11, 1.20, Worse.HIGHER, Verdict.REGRESSION),
        (1.11, 1.20, Worse.LOWER, Verdict.PASS),
        (0.80, 0.89, Worse.LOWER, Verdict.REGRESSION),
    ],
)
def test_the_whole_interval_must_be_on_one_side_of_the_tolerance(low, high, worse, verdict):
    ratio = (low + high) / 2
    log_ratio = Interval(math.log(ratio), math.log(low), math.log(high))
    assert judge_ratio(BothArms(1, ratio), log_ratio, 0.1, worse).verdict == verdict


def test_case_59_an_interval_stays_within_what_a_rate_can_do():
    metric = judge_difference(BothArms(0.52, 0.87), Interval(0.35, -0.6, 1.3), 0.02, Worse.LOWER)
    assert metric.points.difference_low == pytest.approx(-0.52)
    assert metric.points.difference_high == pytest.approx(0.48)
    assert metric.low == pytest.approx(0)
    assert metric.high == pytest.approx(1 / 0.52)
