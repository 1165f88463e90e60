"""Where the columns of a table of runs stepped to a new level. Their noise is learnt from the table itself."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

LEAST_RUNS_BEFORE = 4  # a first step; fewer show no noise
_FALSE_ALARMS = 0.01  # the chance of any, in columns with normal noise and no step
_LEAST_LEVEL_RUNS = 3  # but the latest run may begin one
_SHRINKAGE = 0.3  # of the correlations between columns, which few runs show poorly
_PENALTY = 12.0  # in squared noises, and one more for each column: what a candidate step must explain
_MAD_TO_DEVIATION = 1.4826
_ODD_RUN = 4.0  # one counts as at most so many noises from its neighbours


@dataclass(frozen=True)
class Step:
    run: int  # the first at the new level
    column: int
    before: float  # the mean level, in which an odd run counts for little
    after: float


@dataclass(frozen=True)
class Limits:
    """For each column, in its own units."""

    least_noise: np.ndarray
    least_step: np.ndarray  # a smaller one is not worth naming, however sure
    brief_factor: np.ndarray  # the latest run or two must stand out so many times as far as any earlier run did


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
    """The starts of the levels that fit best, for a penalty on each (optimal partitioning). All columns share them."""
    runs, columns = scaled.shape
    known = np.nan_to_num(scaled)
    counts, sums, squares = (
        np.vstack([np.zeros(columns), part.cumsum(axis=0)]) for part in (np.isfinite(scaled), known, known**2)
    )
    best_cost = np.full(runs + 1, math.inf)  # of the runs before each
    best_cost[0] = 0.0
    last_start = np.zeros(runs + 1, int)
    for end in range(LEAST_RUNS_BEFORE, runs + 1):
        starts = np.arange(end if end == runs else end - _LEAST_LEVEL_RUNS + 1)
        explained = (sums[end] - sums[starts]) ** 2 / np.maximum(1, counts[end] - counts[starts])
        costs = best_cost[starts] + (squares[end] - squares[starts] - explained).sum(axis=1) + _PENALTY + columns
        last_start[end] = costs.argmin()
        best_cost[end] = costs.min()
    found = [int(last_start[runs])]
    while found[-1]:
        found.append(int(last_start[found[-1]]))
    return found[::-1]


def _strengths(table: pd.DataFrame, starts: list[int], limits: Limits) -> np.ndarray:
    """For each step and column, 1 or more where it is both sure and large. It allows for every place and column."""
    levels = table.groupby(np.searchsorted(starts, np.arange(len(table)), "right"))
    counts = levels.count().to_numpy()
    freedom = np.maximum(1, counts.sum(axis=0) - (counts > 0).sum(axis=0))
    residuals = table - levels.transform("mean")
    scatter = (residuals**2).sum().to_numpy()
    noise = np.fmax(np.sqrt(scatter / freedom), limits.least_noise)
    tests = math.comb(len(table) - LEAST_RUNS_BEFORE, min(2, len(starts) - 1)) * table.shape[1]
    sure = special.stdtrit(freedom, 1 - _FALSE_ALARMS / 2 / tests) * noise
    sizes = np.abs(np.diff(levels.mean().to_numpy(), axis=0))
    errors = np.array([np.sqrt(1 / before + 1 / after) for before, after in pairwise(np.maximum(1, counts))])
    least_sizes = np.maximum(sure * errors, limits.least_step)
    if len(table) - starts[-1] < _LEAST_LEVEL_RUNS:  # a mean of so few has the heavy tails of single runs
        sure_at_one_place = special.stdtrit(freedom, 1 - _FALSE_ALARMS / 2 / table.shape[1]) * noise * errors[-1]
        beyond_earlier = limits.brief_factor * residuals.abs().max().to_numpy()
        least_sizes[-1] = np.nanmax([sure_at_one_place, beyond_earlier, limits.least_step], axis=0)
    return np.asarray(np.nan_to_num(sizes / least_sizes))


def _best_start(table: pd.DataFrame, start: int, limits: Limits) -> int:
    """Of the second of two levels. A busy night moves several metrics together, which a true step need not do."""
    levels = table.groupby(np.arange(len(table)) >= start)
    residuals = (table - levels.transform("mean")).fillna(0).to_numpy()
    covariance = residuals.T @ residuals / len(table)
    variances = np.diag(np.fmax(covariance.diagonal(), limits.least_noise**2))
    before, after = levels.mean().to_numpy()
    direction = np.linalg.solve((1 - _SHRINKAGE) * covariance + _SHRINKAGE * variances, np.nan_to_num(after - before))
    likeness_to_after = np.nan_to_num(table.to_numpy() - (before + after) / 2) @ direction
    return 1 + int(likeness_to_after.cumsum()[:-1].argmin())


def _placed(table: pd.DataFrame, starts: list[int], limits: Limits) -> list[int]:
    edges = [*starts, len(table)]
    for number in range(1, len(starts)):
        first = edges[number - 1]
        edges[number] = first + _best_start(table.iloc[first : edges[number + 1]], edges[number] - first, limits)
    return edges[:-1]


def _steps(table: pd.DataFrame, starts: np.ndarray, is_step: np.ndarray) -> list[Step]:
    steps = []
    for column, values in enumerate(table.to_numpy().T):
        own_starts = starts[is_step[:, column]]
        if own_starts.size:
            levels = pairwise(float(np.nanmean(level)) for level in np.split(values, own_starts))
            steps += [Step(int(run), column, *means) for run, means in zip(own_starts, levels, strict=True)]
    return sorted(steps, key=lambda step: step.run)


def find_steps(values: np.ndarray, limits: Limits) -> list[Step]:
    """`values` has a row for each run, in order, and a column for each metric. NaN is a figure that is not known."""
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
            return _steps(table, np.array(_placed(table, starts, limits)[1:]), strengths >= 1)
        del starts[weakest + 1]
    return []
