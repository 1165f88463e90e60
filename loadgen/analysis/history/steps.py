"""Where some series of figures stepped to a new level. Their noise is learnt from the series themselves."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

LEAST_RUNS_BEFORE = 4  # a first step; fewer show no noise
_FALSE_ALARMS = 0.02  # the chance of any, in series with normal noise and no step
_LEAST_LEVEL_RUNS = 2  # one odd run in the past is no level, but the latest run may begin one
_PENALTY = 12.0  # in squared noises, and one more for each series: what a candidate step must explain
_MAD_TO_DEVIATION = 1.4826
_ODD_RUN = 4.0  # one counts as at most so many noises from its neighbours


@dataclass(frozen=True)
class Step:
    run: int  # the first at the new level
    series: int


@dataclass(frozen=True)
class Limits:
    """For each series, in its own units."""

    least_noise: np.ndarray
    least_step: np.ndarray  # a smaller one is not worth naming, however sure


def _neighbour_noise(table: pd.DataFrame, limits: Limits) -> np.ndarray:
    """From the changes between one run and the next, which a few steps hardly move."""
    noise = _MAD_TO_DEVIATION * table.diff().abs().median().to_numpy() / math.sqrt(2)
    return np.asarray(np.fmax(noise, limits.least_noise))


def _without_odd_runs(table: pd.DataFrame, noise: np.ndarray) -> pd.DataFrame:
    usual = table.rolling(3, center=True, min_periods=1).median()
    usual.iloc[0] = table.iloc[:3].median()
    usual.iloc[-1] = table.iloc[-1]
    return usual + np.clip(table - usual, -_ODD_RUN * noise, _ODD_RUN * noise)


def _candidates(scaled: np.ndarray) -> list[int]:
    """The starts of the levels that fit best, for a penalty on each (optimal partitioning). All series share them."""
    runs, series = scaled.shape
    known = np.nan_to_num(scaled)
    counts, sums, squares = (
        np.vstack([np.zeros(series), part.cumsum(axis=0)]) for part in (np.isfinite(scaled), known, known**2)
    )
    best_cost = np.full(runs + 1, math.inf)  # of the runs before each
    best_cost[0] = 0.0
    last_start = np.zeros(runs + 1, int)
    for end in range(LEAST_RUNS_BEFORE, runs + 1):
        starts = np.arange(end if end == runs else end - _LEAST_LEVEL_RUNS + 1)
        explained = (sums[end] - sums[starts]) ** 2 / np.maximum(1, counts[end] - counts[starts])
        costs = best_cost[starts] + (squares[end] - squares[starts] - explained).sum(axis=1) + _PENALTY + series
        last_start[end] = costs.argmin()
        best_cost[end] = costs.min()
    found = [int(last_start[runs])]
    while found[-1]:
        found.append(int(last_start[found[-1]]))
    return found[::-1]


def _strengths(table: pd.DataFrame, starts: list[int], limits: Limits) -> np.ndarray:
    """For each step and series, 1 or more where it is both sure and large. It allows for every place and series."""
    levels = table.groupby(np.searchsorted(starts, np.arange(len(table)), "right"))
    counts = levels.count().to_numpy()
    freedom = np.maximum(1, counts.sum(axis=0) - (counts > 0).sum(axis=0))
    scatter = ((table - levels.transform("mean")) ** 2).sum().to_numpy()
    noise = np.fmax(np.sqrt(scatter / freedom), limits.least_noise)
    tests = (len(table) - LEAST_RUNS_BEFORE) * table.shape[1]
    sure = special.stdtrit(freedom, 1 - _FALSE_ALARMS / 2 / tests) * noise
    sizes = np.abs(np.diff(levels.mean().to_numpy(), axis=0))
    errors = np.array([np.sqrt(1 / before + 1 / after) for before, after in pairwise(np.maximum(1, counts))])
    return np.asarray(np.nan_to_num(np.minimum(sizes / (sure * errors), sizes / limits.least_step)))


def find_steps(values: np.ndarray, limits: Limits) -> list[Step]:
    """`values` has a row for each run, in order, and a column for each series. NaN is a figure that is not known."""
    if len(values) <= LEAST_RUNS_BEFORE:
        return []
    table = pd.DataFrame(values)
    noise = _neighbour_noise(table, limits)
    table = _without_odd_runs(table, noise)
    starts = _candidates((table - table.mean()).to_numpy() / noise)
    while len(starts) > 1:
        strengths = _strengths(table, starts, limits)
        weakest = int(strengths.max(axis=1).argmin())
        if strengths[weakest].max() >= 1:
            return [Step(starts[step + 1], int(series)) for step, series in np.argwhere(strengths >= 1)]
        del starts[weakest + 1]
    return []
