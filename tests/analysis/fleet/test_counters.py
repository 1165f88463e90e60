import numpy as np
import pytest
from support.components import sampled_engine

from loadgen.analysis.fleet.counters import accumulate


def test_a_reset_is_counted_from_zero():
    assert sampled_engine(requests=[100, 150, 10, 40]).increase("requests") == 90
    assert accumulate(np.array([100, 150, 10, 40])).resets == 1


@pytest.mark.parametrize("readings", [[100, 7, 110, 9], [100, 7, 110]])
def test_a_counter_that_goes_up_and_down_is_not_summed(readings):
    assert "up and down" in sampled_engine(requests=readings).increase("requests").reason


def test_samples_that_stop_early_give_no_figure():
    assert "do not cover" in sampled_engine(requests=[1, 2, 3]).increase("requests", 0, 10).reason
