import numpy as np
import pytest

from loadgen.analysis.stats.spread import censored_spread, spread
from loadgen.store.records import Unknown


def test_a_percentile_needs_five_samples_beyond_it():
    figures = spread(range(100))
    assert figures.p95 == 94
    assert figures.p99 == Unknown("p99 needs 500 samples, and there are 100")


def test_unfinished_turns_do_not_make_the_rest_look_typical():
    rng = np.random.default_rng(0)
    true = rng.exponential(10, 5000)
    time_left = rng.uniform(0, 30, 5000)
    finished = true < time_left
    figures = censored_spread(true[finished], time_left[~finished])
    assert np.median(true[finished]) < 0.7 * np.median(true)
    assert figures.p50 == pytest.approx(np.median(true), rel=0.05)
    assert isinstance(figures.mean, Unknown)
