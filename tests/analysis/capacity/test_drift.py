"""Whether a level was still changing."""

import pandas as pd

from loadgen.analysis.capacity.drift import Drift, find_drift
from loadgen.analysis.window import Window


def drift_of(ttft_s):
    steady = {"measured": True, "outcome": "ok", "tpot_s": 0.01, "prompt_tokens": 10, "cached_tokens": 9}
    calls = pd.DataFrame({"start_s": range(100), "ttft_s": map(ttft_s, range(100))} | steady)
    return find_drift(calls, Window(0, 100, 100))


def test_a_queue_that_grows_is_drift():
    assert drift_of(lambda at_s: at_s / 50) == Drift("TTFT", worsening=True)


def test_noise_is_not_drift():
    assert drift_of(lambda at_s: at_s // 25 % 2) is None
