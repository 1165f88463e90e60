"""Figures that may be unknown. In a summary an unknown is null, with its reason under `missing`."""

import math
from typing import Any

import numpy as np

from loadgen.store.records import Unknown

PERCENTILES = (50, 90, 95, 99)
MIN_BEYOND = 5


Figure = float | Unknown


def ratio(top: Figure, bottom: Figure, if_zero: str) -> Figure:
    if isinstance(top, Unknown):
        return top
    if isinstance(bottom, Unknown):
        return bottom
    return top / bottom if bottom > 0 else Unknown(if_zero)


def total(parts: list[Figure], if_none: str) -> Figure:
    unknown = next((part for part in parts if isinstance(part, Unknown)), None if parts else Unknown(if_none))
    return unknown or sum(part for part in parts if not isinstance(part, Unknown))


def samples_needed(p: float) -> int:
    return math.ceil(MIN_BEYOND * 100 / min(p, 100 - p) - 1e-9)


def too_few(samples: int, p: int) -> Unknown | None:
    needed = samples_needed(p)
    return Unknown(f"p{p} needs {needed} samples, and there are {samples}") if samples < needed else None


def percentile(values: Any, p: float) -> float:
    """The smallest sample with p% of them at or below it (the nearest rank). Figures and SLOs share this definition."""
    known = np.asarray(values, float)
    rank = max(1, math.ceil(p / 100 * len(known) - 1e-9))
    return float(np.partition(known, rank - 1)[rank - 1])


def censored_percentile(ended: np.ndarray, open_for: np.ndarray, p: float) -> float | None:
    """The same, where some durations were still running at the end (Kaplan-Meier). None if it falls among those."""
    times = np.sort(ended)
    at_risk = np.arange(len(times), 0, -1) + len(open_for) - np.searchsorted(np.sort(open_for), times)
    place = np.searchsorted(1 - np.cumprod(1 - 1 / at_risk), p / 100 - 1e-9)
    return float(times[place]) if place < len(times) else None


def spread(values: Any, percentiles: tuple[int, ...] = PERCENTILES) -> dict[str, Any]:
    """Count, mean and percentiles. A percentile with fewer than 5 samples beyond it is unknown."""
    known = np.asarray(values, float)
    known = known[np.isfinite(known)]
    figures = {f"p{p}": too_few(len(known), p) or percentile(known, p) for p in percentiles}
    return {"count": len(known), "mean": known.mean() if len(known) else Unknown("there are no samples")} | figures


def censored_spread(ended: np.ndarray, open_for: np.ndarray) -> dict[str, Any]:
    """Percentiles of durations, some of which were still running at the end (Kaplan-Meier).

    Leaving those out would favour whatever is short.
    """
    figures = spread(ended) | {"unfinished": len(open_for)}
    if not len(open_for):
        return figures
    unknown = Unknown(f"{len(open_for)} of {len(ended) + len(open_for)} had not finished when the run ended")
    for p in PERCENTILES:
        value = censored_percentile(ended, open_for, p)
        figures[f"p{p}"] = too_few(len(ended), p) or (unknown if value is None else value)
    return figures | {"mean": unknown}
