"""Statistics, and the rule that stops a failing run."""

from types import SimpleNamespace

import numpy as np
import pytest

from loadgen.analysis.stats.figures import censored_spread, spread
from loadgen.drive.guard import Guard
from loadgen.store.records import to_json


def test_a_percentile_needs_five_samples_beyond_it():
    missing = {}
    figures = to_json({"ttft_s": spread(range(100))}, missing)["ttft_s"]
    assert (figures["p95"], figures["p99"]) == (94, None)
    assert missing == {"ttft_s.p99": "p99 needs 500 samples, and there are 100"}


def test_unfinished_turns_do_not_make_the_rest_look_typical():
    rng = np.random.default_rng(0)
    true, time_left = rng.exponential(10, 5000), rng.uniform(0, 30, 5000)
    finished = true < time_left
    assert np.median(true[finished]) < 0.7 * np.median(true)
    assert censored_spread(true[finished], time_left[~finished])["p50"] == pytest.approx(np.median(true), rel=0.05)


@pytest.mark.parametrize(
    ("failing", "stops"),
    [
        (lambda n: n % 5 == 4, False),
        (lambda n: 200 <= n < 230, False),
        (lambda n: n >= 200, True),
        (lambda n: n % 4, True),
    ],
    ids=["a fifth", "a burst", "an outage", "three quarters"],
)
def test_only_sustained_failures_stop_a_run(failing, stops):
    guard = Guard(SimpleNamespace(max_failure_rate=0.5))
    calls = (
        {"outcome": "x" if failing(n) else "ok", "error": "down", "start_s": n / 10, "duration_s": 0}
        for n in range(600)
    )
    assert any(map(guard.see, calls)) == stops
