import numpy as np
import pytest

from loadgen.analysis.gpu.steps_from_chunks import spread_bursts


def test_chunks_that_a_stall_delivered_at_once_are_spread_back():
    arrived_s = np.array([0, 10, 20, 30, 60, 60, 60, 70, 80]) / 1000
    assert spread_bursts(arrived_s, is_first=arrived_s == 0) * 1000 == pytest.approx(range(0, 90, 10))
