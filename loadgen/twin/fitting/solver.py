"""Moving a twin's costs until it predicts the evidence.

A prediction is a simulation, so its error is rough: a small change in a cost can put a call in another step. Each
round therefore takes slopes over wide steps, solves the smooth problem that they give, and keeps the result only if
the simulation agrees that it is better. Errors are relative, and count by their size and not its square, so that a
few outliers do not steer the fit. A cost that the evidence cannot tell stays near a typical value, and is uncertain.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # it loads `optimize`, which is slow, only when that is used

from loadgen.twin.fitting.evidence import Evidence
from loadgen.twin.settings import FleetSettings

_NOISE = 0.02  # an error below this is as good as none
_COARSE_NOISES = (0.3, 0.08, _NOISE)  # a move is found under each in turn, so that a few close samples cannot trap it
_OUTLIER = 0.5  # an error above this counts for less than its size
_WANTED_EFFECT = 0.04  # on the predictions, of the step that a slope is taken over
_SMALLEST_STEP = 0.05  # as a share of the cost
_LARGEST_STEP = 3.0
_LARGEST_MOVE = math.log(5)  # of a cost in one round
_PRIOR_TAIL = 3.0  # Student's, so that clear evidence can take a cost far from its typical value
_SETTLED = 0.3  # a round that gains less is idle
_PATIENCE = 2  # idle rounds in a row. The second takes its slopes over other steps
_MOST_SECONDS = 3000.0  # of any cost


class Prior(NamedTuple):
    """A typical value of a cost, from Llama-3.1-8B on an H100 and an RTX 4090."""

    times: float
    of: str | None  # the cost that it is a multiple of; None is a second
    spread: float  # the standard deviation of its logarithm


PRIORS = {
    "frontend_s": Prior(0.009, None, 1.0),
    "frontend_token_s": Prior(2.6e-6, None, 0.5),
    "token_s": Prior(3.5e-3, "step_s", 2.0),
    "attention_s": Prior(4e-5, "token_s", 1.0),
    "call_s": Prior(1.0, "token_s", 1.0),
    "context_s": Prior(6e-6, "step_s", 1.0),
    "experts_s": Prior(1.0, "step_s", 1.5),
}


def typical_cost(name: str, costs: dict[str, float]) -> float:
    prior = PRIORS[name]
    return prior.times * (costs[prior.of] if prior.of else 1.0)


@dataclass(frozen=True)
class FittedCosts:
    settings: FleetSettings
    uncertainty: dict[str, float]  # by cost: the standard deviation of its logarithm
    held_out_misfit: float | None  # a typical relative error there; None if nothing was held out


class _Problem:
    """All the evidence as one vector, and the costs that are free as another."""

    def __init__(
        self, evidence: Sequence[Evidence], settings: FleetSettings, free: Sequence[str], hold_out: bool
    ) -> None:
        self._evidence = evidence
        self._settings = settings
        self._free = free
        samples = [samples for part in evidence for samples in part.samples]
        self._observed = np.concatenate([each.observed for each in samples])
        self._kind = np.repeat(np.arange(len(samples)), [len(each.observed) for each in samples])
        self._most_independent = np.array([each.most_independent for each in samples])
        self.held_out = np.concatenate([each.held_out for each in samples]) & hold_out

    def settings_with(self, costs: np.ndarray) -> FleetSettings:
        return self._settings.model_copy(update=dict(zip(self._free, costs.tolist(), strict=True)))

    def predict(self, costs: np.ndarray) -> np.ndarray:
        settings = self.settings_with(costs)
        return np.concatenate([predicted for part in self._evidence for predicted in part.predict(settings)])

    def misfits(
        self, predicted: np.ndarray, chosen: np.ndarray, noise: float = _NOISE
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each kind of sample: its mean relative error, and how many independent samples it is worth."""
        errors = _OUTLIER * np.log1p(np.hypot(np.log(predicted / self._observed), noise) / _OUTLIER)
        counts = self._sum_by_kind(chosen)
        means = self._sum_by_kind(errors * chosen) / np.maximum(counts, 1)
        return np.maximum(means, _NOISE), np.minimum(counts, self._most_independent)

    def _sum_by_kind(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._kind, values, len(self._most_independent))

    def _prior_z_scores(self, costs: np.ndarray) -> np.ndarray:
        """How far each cost is from its typical value, in standard deviations."""
        values = vars(self._settings) | dict(zip(self._free, costs.tolist(), strict=True))
        with_priors = [name for name in self._free if name in PRIORS and typical_cost(name, values)]
        return np.array(
            [math.log(values[name] / typical_cost(name, values)) / PRIORS[name].spread for name in with_priors]
        )

    def loss(self, costs: np.ndarray, predicted: np.ndarray, noise: float = _NOISE) -> float:
        """The negative logarithm of their probability, where each kind of sample has a noise of its own."""
        misfits, effective_samples = self.misfits(predicted, ~self.held_out, noise)
        return float(
            effective_samples @ np.log(misfits)
            + _PRIOR_TAIL * np.log1p(self._prior_z_scores(costs) ** 2 / (2 * _PRIOR_TAIL)).sum()
        )

    def uncertainty(self, costs: np.ndarray, predicted: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        fitted = ~self.held_out
        misfits, effective_samples = self.misfits(predicted, fitted)
        precision_by_kind = effective_samples / np.maximum(self._sum_by_kind(fitted), 1) / (1.25 * misfits) ** 2
        # Each cost's share of each prediction. More than the whole of it is the roughness of a queue, and no evidence.
        relative = np.maximum(slopes * costs / predicted[:, None], 0)
        relative /= np.maximum(relative.sum(axis=1, keepdims=True), 1)
        of_evidence = relative.T @ (relative * (fitted * precision_by_kind[self._kind])[:, None])
        of_priors = np.diag([PRIORS[name].spread ** -2 if name in PRIORS else 0.1 for name in self._free])
        return np.asarray(np.sqrt(np.diag(np.linalg.inv(of_evidence + of_priors))))


class _Search:
    def __init__(self, problem: _Problem, costs: np.ndarray) -> None:
        self._problem = problem
        self._steps = np.full(len(costs), 0.2)
        self.costs = costs
        self.predicted = problem.predict(costs)
        self.slopes = np.empty(0)  # of each prediction, by each cost

    def improve(self) -> bool:
        """One round. False if it gained little."""
        problem = self._problem
        self._take_slopes()
        loss = problem.loss(self.costs, self.predicted)
        move = self._best_move()
        for share in (1.0, 0.5, 0.2):
            costs = self.costs * np.exp(share * move)
            predicted = problem.predict(costs)
            gain = loss - problem.loss(costs, predicted)
            if gain > 0:
                self.costs = costs
                self.predicted = predicted
                return gain > _SETTLED
        return False

    def _take_slopes(self) -> None:
        changes = self.costs * self._steps
        differences = np.column_stack(
            [self._problem.predict(self.costs + change) - self.predicted for change in np.diag(changes)]
        )
        self.slopes = differences / changes
        effects = np.abs(differences / self.predicted[:, None]).mean(axis=0)
        self._steps = np.clip(self._steps * _WANTED_EFFECT / np.maximum(effects, 1e-6), _SMALLEST_STEP, _LARGEST_STEP)

    def _best_move(self) -> np.ndarray:
        """Of the costs' logarithms, if the slopes held everywhere."""

        def smooth_loss(move: np.ndarray, noise: float) -> float:
            costs = self.costs * np.exp(move)
            rise = self.slopes @ (costs - self.costs) / self.predicted
            # A queue that empties stops shortening the wait, so a fall levels off above 0.
            factor = np.where(rise > -0.5, 1 + rise, -0.25 / np.minimum(rise, -0.5))
            return self._problem.loss(costs, self.predicted * factor, noise)

        bounds = [(-_LARGEST_MOVE, min(_LARGEST_MOVE, math.log(_MOST_SECONDS / cost))) for cost in self.costs]
        move = np.zeros(len(bounds))
        for noise in _COARSE_NOISES:
            move = scipy.optimize.minimize(smooth_loss, move, args=(noise,), bounds=bounds, tol=1e-7).x
        return move


def fit_costs(
    evidence: Sequence[Evidence], start: FleetSettings, free: Sequence[str], rounds: int, hold_out: bool = False
) -> FittedCosts:
    """`free` names the costs to fit, each of which `start` must give above 0.

    With `hold_out`, the samples that are marked so are left out, and judge the result.
    """
    problem = _Problem(evidence, start, free, hold_out)
    search = _Search(problem, np.array([getattr(start, name) for name in free], float))
    idle_rounds = 0
    for _ in range(rounds):
        idle_rounds = 0 if search.improve() else idle_rounds + 1
        if idle_rounds == _PATIENCE:
            break
    uncertainty = problem.uncertainty(search.costs, search.predicted, search.slopes)
    misfits, effective_samples = problem.misfits(search.predicted, problem.held_out)
    return FittedCosts(
        settings=problem.settings_with(search.costs),
        uncertainty=dict(zip(free, uncertainty.tolist(), strict=True)),
        held_out_misfit=math.exp(np.average(np.log(misfits), weights=effective_samples))
        if effective_samples.any()
        else None,
    )
