"""What a decode step costs: a constant, plus so much for each call, plus so much for each token of context."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # it loads `optimize`, which is slow, only when that is used

from loadgen.analysis.stats.figures import Figure

MIN_STEPS = 10
_ENOUGH_STEPS = 30  # in one cell: beyond this its error is the model's, not noise
_MISFIT_FLOOR, _NOISE_FLOOR = 0.02, 0.005
_BEYOND_ERROR = 0.15  # of the part of a step that lies beyond any measured one


@dataclass(frozen=True)
class DecodeModelFigures:
    step_s: float  # for any step
    call_s: float  # more for each call in its batch
    context_token_s: float  # more for each token of their contexts
    error: float  # relative
    run_over_calibration: Figure  # the run's own decode-only steps, over what the calibration predicts for them


def cells(batch: np.ndarray, context: np.ndarray, seconds: np.ndarray, steps: np.ndarray | None = None) -> np.ndarray:
    """Steps of a like size, averaged. A row has the mean batch, context and seconds, and the number of steps."""
    steps = np.ones(len(batch)) if steps is None else steps
    keys = (np.log(batch) * 6).round().astype(int) * 64 + (np.log1p(context / batch) * 3).astype(int)
    count = np.bincount(keys, steps)
    used = np.flatnonzero(count)
    means = [np.bincount(keys, values * steps)[used] / count[used] for values in (batch, context, seconds)]
    return np.column_stack([*means, count[used]])


def merge(tables: list[np.ndarray]) -> np.ndarray:
    return cells(*np.concatenate([np.empty((0, 4)), *tables]).T)


@dataclass(frozen=True)
class Model:
    coefficients: np.ndarray  # seconds for the step, for each call, and for each token of context
    error: float  # relative, of the total time of steps like those that it was fitted for

    def seconds(self, batch: np.ndarray, context: np.ndarray) -> np.ndarray:
        return self.coefficients[0] + self.coefficients[1] * batch + self.coefficients[2] * context


def fit(table: np.ndarray, batch: float, context: float) -> Model | None:
    """Fit for steps of about this size. Nearer cells weigh more, since a real engine is linear only locally."""
    table = table[table[:, 2] > 0]
    if table[:, 3].sum() < MIN_STEPS:
        return None
    batches, contexts, seconds, steps = table.T
    distance = np.abs(np.log(batches / batch)) + np.abs(np.log((contexts + 1) / (context + 1))).clip(max=3)
    weights = np.sqrt(np.minimum(steps, _ENOUGH_STEPS) / _ENOUGH_STEPS) / (1 + distance)
    # In these units the three coefficients add up to the time of the wanted step, over a typical measured one.
    scale = np.array([1, batch, context + 1]) / np.average(seconds, weights=weights**2)
    design = np.column_stack([np.ones(len(table)), batches, contexts]) / scale / seconds[:, None]
    # Errors are relative. A first pass sets their scale, or cells that noise made short would count the most.
    solution = scipy.optimize.nnls(design * weights[:, None], weights)[0]
    relative = weights / np.maximum(design @ solution, 1e-3)
    solution = scipy.optimize.nnls(design * relative[:, None], relative)[0]
    if not solution.any():
        return None
    squares = (weights * (1 / (design @ solution).clip(1e-3) - 1)) ** 2
    misfit = max(_MISFIT_FLOOR, np.sqrt(squares.sum() / (weights**2).sum()))
    # The standard error at the wanted size grows with the distance from the cells. The ridge says that a term which
    # they cannot pin down may be off by about the whole step.
    noise = max(_NOISE_FLOOR, np.sqrt(squares.sum() / max(1, len(table) - 3)))
    weighted = design * relative[:, None] * solution.sum() / noise
    standard_error = np.sqrt(np.linalg.inv(weighted.T @ weighted + np.eye(3)).sum())
    beyond = (
        solution[1:] @ (1 - np.array([batches.max(), contexts.max()]) / [batch, context + 1]).clip(0) / solution.sum()
    )
    return Model(solution / scale, math.hypot(misfit, standard_error, _BEYOND_ERROR * beyond))
