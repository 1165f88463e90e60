import math

import numpy as np
import pytest

from loadgen.analysis.stats.percentiles import (
    censored_percentile,
    central_interval,
    interpolated_percentile,
    median,
    percentile,
    percentile_curve,
    samples_needed,
    weighted_percentiles,
)

ONE_TO_100 = np.arange(1.0, 101)


@pytest.mark.parametrize("p", [1, 7, 50, 95, 99])
def test_every_reported_kind_is_the_nearest_rank(p):
    assert percentile(ONE_TO_100[::-1], p) == p
    assert censored_percentile(ONE_TO_100, np.empty(0), p) == p


def test_a_curve_holds_only_samples():
    assert list(percentile_curve([4, 1, 2, 3], [0.25, 0.5, 0.6, 1])) == [1, 2, 3, 4]


def test_a_percentile_among_unfinished_durations_is_not_known():
    open_for = np.full(100, 500.0)
    assert censored_percentile(ONE_TO_100, open_for, 25) == 50
    assert censored_percentile(ONE_TO_100, open_for, 51) is None


def test_a_weight_repeats_its_sample():
    ordered = np.array([1.0, 2, 3])
    assert list(weighted_percentiles(ordered, np.array([3, 0, 1]), [0.75, 0.8])) == [1, 3]
    assert np.isnan(weighted_percentiles(ordered, np.zeros(3), [0.5])).all()


def test_estimators_interpolate_and_skip_what_is_missing():
    assert median([1, 2, math.nan]) == 1.5
    assert interpolated_percentile([0, 8, math.nan], 25) == 2
    assert math.isnan(median([]))
    assert math.isnan(interpolated_percentile([math.nan], 25))


def test_an_interval_is_taken_for_each_column():
    low, high = central_interval([[n, -n] for n in range(101)], tail=0.25)
    assert list(low) == [25, -75]
    assert list(high) == [75, -25]


def test_either_tail_needs_five_samples():
    assert [samples_needed(p) for p in (50, 10, 90, 99.9)] == [10, 50, 50, 5000]
