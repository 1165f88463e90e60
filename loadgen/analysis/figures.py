"""Figures that may be unknown. In a summary an unknown is null, with its reason under `missing`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

PERCENTILES = (50, 90, 95, 99)
MIN_BEYOND = 5


@dataclass(frozen=True)
class Unknown:
    reason: str

    def each(self, *names: str) -> dict[str, Any]:
        return dict.fromkeys(names, self)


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


def too_few(samples: int, percentile: int) -> Unknown | None:
    needed = math.ceil(MIN_BEYOND * 100 / min(percentile, 100 - percentile))
    return Unknown(f"p{percentile} needs {needed} samples, and there are {samples}") if samples < needed else None


def spread(values: Any, percentiles: tuple[int, ...] = PERCENTILES) -> dict[str, Any]:
    """Count, mean and percentiles. A percentile with fewer than 5 samples beyond it is unknown."""
    known = np.asarray(values, float)
    known = known[np.isfinite(known)]
    figures = {f"p{p}": too_few(len(known), p) or np.percentile(known, p) for p in percentiles}
    return {"count": len(known), "mean": known.mean() if len(known) else Unknown("there are no samples")} | figures


def censored_spread(ended: np.ndarray, open_for: np.ndarray) -> dict[str, Any]:
    """Percentiles of durations, some of which were still running at the end (Kaplan-Meier).

    Leaving those out would favour whatever is short.
    """
    figures = spread(ended) | {"unfinished": len(open_for)}
    if not len(open_for):
        return figures
    times = np.sort(ended)
    at_risk = np.arange(len(times), 0, -1) + len(open_for) - np.searchsorted(np.sort(open_for), times)
    done = 1 - np.cumprod(1 - 1 / at_risk)
    unknown = Unknown(f"{len(open_for)} of {len(ended) + len(open_for)} had not finished when the run ended")
    for p in PERCENTILES:
        place = np.searchsorted(done, p / 100 - 1e-12)
        figures[f"p{p}"] = too_few(len(times), p) or (times[place] if place < len(times) else unknown)
    return figures | {"mean": unknown}


def settle(value: Any, missing: dict[str, str], path: str = "") -> Any:
    """Plain JSON values. Each unknown becomes None, and its reason goes into `missing` under its dotted path."""
    if isinstance(value, dict):
        return {str(k): settle(v, missing, f"{path}.{k}" if path else str(k)) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [settle(item, missing, f"{path}.{place}") for place, item in enumerate(value)]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        value = Unknown("it could not be computed from these records")
    if isinstance(value, Unknown):
        missing[path] = value.reason
        return None
    return value
