import numpy as np
import pytest

from loadgen.analysis.gpu.time_split import Split, sum_splits
from loadgen.analysis.window import Window

WINDOW = Window(0, 10, 10)


def ten_seconds(prefill_s, decode_s, uncertain_s):
    return Split(
        edges=np.array([0.0, 10]),
        prefill_s=np.array([0.0, prefill_s]),
        decode_s=np.array([0.0, decode_s]),
        uncertain_s=np.array([0.0, uncertain_s]),
    )


def test_an_idle_replica_adds_only_idle_time():
    gpu_time = sum_splits([ten_seconds(2, 6, 0.4), ten_seconds(2, 6, 0.4)], idle_replicas=1).in_window(WINDOW)
    assert gpu_time.wall_s == 30
    assert gpu_time.idle_s == 14
    assert gpu_time.prefill_share == 0.25
    assert gpu_time.prefill_share_low == pytest.approx(0.2)
    assert gpu_time.prefill_share_high == pytest.approx(0.3)


def test_a_fit_too_poor_to_use_is_unknown():
    assert "poor fit" in ten_seconds(5, 5, uncertain_s=3).in_window(WINDOW).prefill_share.reason
