"""Times that were measured, with a way to predict each of them from a fleet's settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Protocol

import numpy as np

from loadgen.analysis.gpu.decode_model import DecodeSteps
from loadgen.analysis.stats.percentiles import median
from loadgen.twin.cost import StepCosts, StepWork
from loadgen.twin.file import HeldOutError
from loadgen.twin.settings import FleetSettings

HELD_OUT_EVERY = 4
_MIN_STEPS = 4  # of one size, for their mean to count


class Quantity(StrEnum):
    TTFT = auto()
    TPOT = auto()
    DURATION = auto()  # of a whole call, where its first token was not timed
    DECODE_STEP = auto()
    THROUGHPUT = auto()  # of a whole load, as published benchmarks give it


@dataclass(frozen=True)
class Samples:
    """Measurements of one kind, which a fit can expect to miss by like shares."""

    quantity: Quantity
    observed: np.ndarray  # all above 0
    held_out: np.ndarray  # a mask of those that no cost is fitted to
    most_independent: int = 40  # beyond so many, their error is the model's, and does not average out


class Evidence(Protocol):
    @property
    def samples(self) -> Sequence[Samples]: ...

    def predict(self, settings: FleetSettings) -> list[np.ndarray]:
        """An array for each of `samples`."""


class StepEvidence:
    """Decode steps with no prefill beside them, as the analysis of a run rebuilds them from its chunks."""

    def __init__(self, steps: DecodeSteps) -> None:
        self._steps = steps.only((steps.count >= _MIN_STEPS) & (steps.step_s > 0))
        held_out = np.arange(len(self._steps.step_s)) % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
        self.samples = [Samples(Quantity.DECODE_STEP, self._steps.step_s, held_out)]

    def predict(self, settings: FleetSettings) -> list[np.ndarray]:
        costs = StepCosts(settings)
        sizes = zip(self._steps.batch.round().tolist(), self._steps.context.tolist(), strict=True)
        return [np.array([costs.seconds(StepWork(calls, context_tokens)) for calls, context_tokens in sizes])]


def held_out_error(evidence: Sequence[Evidence], settings: FleetSettings) -> HeldOutError:
    errors: dict[Quantity, list[float]] = {quantity: [] for quantity in Quantity}
    for part in evidence:
        for samples, predicted in zip(part.samples, part.predict(settings), strict=True):
            errors[samples.quantity] += np.abs(predicted / samples.observed - 1)[samples.held_out].tolist()

    def typical(quantity: Quantity) -> float | None:
        return round(median(errors[quantity]), 4) if errors[quantity] else None

    return HeldOutError(
        samples=len(errors[Quantity.TTFT]) + len(errors[Quantity.DURATION]),
        ttft=typical(Quantity.TTFT),
        tpot=typical(Quantity.TPOT),
        duration=typical(Quantity.DURATION),
    )
