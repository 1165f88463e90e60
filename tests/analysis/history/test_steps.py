"""Finding steps in made-up series. benchmarks/history_alarms.py has the rates on simulated runs."""

import numpy as np
import pytest

from loadgen.analysis.history.steps import Limits, find_steps

LIMITS = Limits(least_noise=np.full(3, 0.005), least_step=np.full(3, 0.05), brief_factor=np.full(3, 2.0))


def noisy(seed, noise=(0.02, 0.03, 0.1)):
    return np.random.default_rng(seed).normal(0, noise, (30, 3))


def found(values):
    return [(step.run, step.column) for step in find_steps(values, LIMITS)]


@pytest.mark.parametrize("run", [4, 17, 29])
def test_a_step_is_found_at_its_run_even_the_latest(run):
    values = noisy(run)
    values[run:, 0] += 0.15
    assert found(values) == [(run, 0)]


def test_flat_series_raise_few_alarms_whatever_their_noise():
    alarms = sum(bool(find_steps(noisy(seed, (0.01, 0.1, 0.5)), LIMITS)) for seed in range(100))
    assert alarms <= 3


def test_a_step_that_was_undone_is_two():
    values = noisy(1)
    values[10:16, 1] += 0.3
    assert found(values) == [(10, 1), (16, 1)]


def test_one_bad_night_and_missing_figures_neither_are_a_step_nor_hide_one():
    values = noisy(2)
    values[8] += 3
    values[[3, 25], 0] = np.nan
    values[:, 2] = np.nan
    values[20:, 0] += 0.15
    assert found(values) == [(20, 0)]


def test_a_sure_step_that_is_too_small_to_matter_is_not_named():
    values = np.zeros((30, 3))
    values[15:] += 0.03
    assert found(values) == []
