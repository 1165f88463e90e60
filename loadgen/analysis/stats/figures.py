"""Arithmetic on figures that may be unknown. In a summary an unknown is null, with its reason under `missing`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from loadgen.analysis.stats.percentiles import MIN_BEYOND as MIN_BEYOND  # TRANSITIONAL
from loadgen.analysis.stats.percentiles import censored_percentile as censored_percentile
from loadgen.analysis.stats.percentiles import percentile as percentile
from loadgen.analysis.stats.percentiles import samples_needed as samples_needed
from loadgen.analysis.stats.percentiles import too_few as too_few
from loadgen.store.records import Unknown

PERCENTILES = (50, 90, 95, 99)  # TRANSITIONAL

Figure = float | Unknown


def first_unknown(*figures: object) -> Unknown | None:
    return next((figure for figure in figures if isinstance(figure, Unknown)), None)


def ratio(top: Figure, bottom: Figure, if_zero: str) -> Figure:
    """`if_zero` is the reason to give where there is nothing to divide by."""
    if isinstance(top, Unknown):
        return top
    if isinstance(bottom, Unknown):
        return bottom
    return top / bottom if bottom > 0 else Unknown(if_zero)


def product(left: Figure, right: Figure) -> Figure:
    if isinstance(left, Unknown):
        return left
    if isinstance(right, Unknown):
        return right
    return left * right


def total(parts: Sequence[Figure], if_none: str) -> Figure:
    """Unknown if any part is. `if_none` is the reason to give where there are no parts."""
    if not parts:
        return Unknown(if_none)
    return first_unknown(*parts) or sum(part for part in parts if not isinstance(part, Unknown))


# TRANSITIONAL: all that follows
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
