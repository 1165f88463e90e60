"""Whether a level had reached a steady state, or a figure was still moving when it ended."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.stats.percentiles import median
from loadgen.analysis.window import Window, good_and_measured

_QUARTERS = 4
_MIN_CALLS_IN_A_QUARTER = 15
_MIN_RATIO = 1.5  # of the highest quarter's figure to the lowest's
# Changes below these are too small to matter, whatever their ratio.
_MIN_TTFT_CHANGE_S = 0.05
_MIN_TPOT_CHANGE_S = 0.002
_MIN_HIT_RATE_CHANGE = 0.05


@dataclass(frozen=True)
class Drift:
    """A figure that moved one way through all four quarters of the window."""

    figure: str  # its name, to show
    worsening: bool

    def could_reverse(self, slos_missed: bool) -> bool:
        """Whether running longer might turn the verdict: a miss that is improving, or a pass that is worsening."""
        return self.worsening != slos_missed

    def describe(self) -> str:
        return f"the {self.figure} was still {'worsening' if self.worsening else 'improving'}"


def _drift(figure: str, by_quarter: pd.Series, min_change: float) -> Drift | None:
    """Higher values are worse."""
    steps = np.diff(by_quarter)
    rising = bool((steps > 0).all())
    falling = bool((steps < 0).all())
    low = by_quarter.min()
    high = by_quarter.max()
    if (rising or falling) and high > _MIN_RATIO * low and high - low > min_change:
        return Drift(figure, worsening=rising)
    return None


def find_drift(calls: pd.DataFrame, window: Window) -> Drift | None:
    good = calls[good_and_measured(calls)]
    share_of_window = (good["start_s"] - window.start_s) / max(window.seconds, 1e-9)
    quarters = good.groupby((share_of_window * _QUARTERS).astype(int).clip(0, _QUARTERS - 1))
    if len(quarters) < _QUARTERS or quarters.size().min() < _MIN_CALLS_IN_A_QUARTER:
        return None
    miss_rate = 1 - quarters["cached_tokens"].sum(min_count=1) / quarters["prompt_tokens"].sum()
    return (
        _drift("TTFT", quarters["ttft_s"].agg(median), _MIN_TTFT_CHANGE_S)
        or _drift("TPOT", quarters["tpot_s"].agg(median), _MIN_TPOT_CHANGE_S)
        or _drift("hit rate", miss_rate, _MIN_HIT_RATE_CHANGE)
    )
