"""Percentiles of counted values."""

from loadgen.workload.histogram import Histogram


def test_percentiles_are_interpolated_between_neighbours():
    histogram = Histogram([10, 10, 10, 20, 40])
    assert histogram.percentiles([0, 50, 62.5, 87.5, 100]) == [10, 10, 15, 30, 40]
    assert histogram.mean() == 18
