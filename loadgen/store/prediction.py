"""What a run on a twin says of itself: `prediction` in run.json."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")


@dataclass(frozen=True)
class MainFigures(Generic[T]):
    """Something for each of the figures that a prediction gives a range for."""

    ttft_p50_s: T
    ttft_p90_s: T
    ttft_p95_s: T
    tpot_p50_s: T
    tpot_p90_s: T
    output_tokens_per_s: T
    hit_rate: T


@dataclass(frozen=True, kw_only=True)
class Repeats:
    """Of the load, with other seeds, and with costs drawn from their uncertainty."""

    shortened_to_s: float | None  # their window, where it is shorter than the run's
    figures: list[MainFigures[float | None]]  # of each. None is a figure with too few samples
    slos_met: int | None  # in so many; None without SLOs, or where they were only the start of a trace
    slos_missed: int | None  # the others had too few samples


@dataclass(frozen=True, kw_only=True)
class Prediction:
    twin: str  # its name
    source: str  # what it was fitted to
    fleet: dict[str, Any]  # every setting that was simulated, with those of --sim
    assumed: dict[str, str]  # by setting: why its value is not a measurement
    outside_measured_range: bool | None = None  # whether much of the load is; None if the twin gives no range
    repeats: Repeats | None = None  # None for one run of a sweep or an ab, which give a range of their own


def read_prediction(stored: Any) -> Prediction:
    """Raises ValueError if it is not one."""
    return TypeAdapter(Prediction).validate_python(stored)
