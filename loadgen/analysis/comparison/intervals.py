"""Intervals for the change in a statistic between two arms.

Calls of one session are not independent, and sessions of one trial share a server. So an interval is the wider of
two: a bootstrap of whole sessions, and a jackknife over the pairs of trials.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

CONFIDENCE = 0.90  # two-sided, so each end is a one-sided test at 5%
MIN_SESSIONS = 8  # fewer cannot be resampled
_TAIL = (1 - CONFIDENCE) / 2
_RESAMPLES, _MIN_RESAMPLES, _WORK = 400, 100, 2e7

Statistic = Callable[[np.ndarray], np.ndarray]  # from a weight for each session, to a value or several


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    def joined(self, low: float, high: float) -> "Interval":
        """Widened to hold another. An end that could not be computed has no bound."""
        low, high = -np.inf if np.isnan(low) else low, np.inf if np.isnan(high) else high
        return Interval(self.estimate, min(self.low, low), max(self.high, high))


def quantiles(values: np.ndarray, sessions: np.ndarray, shares: list[float]) -> Statistic:
    order = np.argsort(values)
    ordered, owners = values[order], sessions[order]

    def statistic(weights: np.ndarray) -> np.ndarray:
        below = weights[owners].cumsum()
        return (
            ordered[np.searchsorted(below, np.multiply(shares, below[-1]))]
            if below[-1]
            else np.full(len(shares), np.nan)
        )

    return statistic


def quotient(top: np.ndarray, bottom: np.ndarray, sessions: np.ndarray, count: int) -> Statistic:
    tops, bottoms = (np.bincount(sessions, values, count) for values in (top, bottom))
    return lambda weights: np.array([weights @ tops / (weights @ bottoms)])


def _jackknife(change: Statistic, groups: np.ndarray) -> np.ndarray:
    names = np.unique(groups)
    left_out = np.array([change((groups != name).astype(float)) for name in names])
    return special.stdtrit(len(names) - 1, 1 - _TAIL) * np.sqrt((len(names) - 1) * left_out.var(axis=0))


def intervals(change: Statistic, trials: np.ndarray, resample: int = 0) -> list[Interval]:
    """`trials` says which pair each session belongs to. `resample` is the number of calls, or 0 for no bootstrap."""
    with np.errstate(all="ignore"):
        estimates, count = change(np.ones(len(trials))), len(trials)
        ends = []
        if len(np.unique(trials)) > 1:
            half = _jackknife(change, trials)
            ends.append((estimates - half, estimates + half))
        if resample and count >= MIN_SESSIONS:
            rng, rounds = np.random.default_rng(0), int(np.clip(_WORK / resample, _MIN_RESAMPLES, _RESAMPLES))
            draws = [change(np.bincount(rng.integers(count, size=count), minlength=count)) for _ in range(rounds)]
            # A bootstrap of few sessions is too narrow by the step from the normal to Student's t.
            tail = special.ndtr(special.stdtrit(count - 1, _TAIL) * np.sqrt(count / (count - 1)))
            ends.append(tuple(np.quantile(draws, [tail, 1 - tail], axis=0)))
    found = [Interval(value, value, value) if ends else Interval(value, -np.inf, np.inf) for value in estimates]
    for lows, highs in ends:
        found = [interval.joined(low, high) for interval, low, high in zip(found, lows, highs, strict=True)]
    return found


def _exact(events: int, calls: int) -> tuple[float, float]:
    """Clopper-Pearson. No event in n calls still leaves a rate of up to 3/n."""
    low = special.betaincinv(events, calls - events + 1, _TAIL) if events else 0.0
    return low, special.betaincinv(events + 1, calls - events, 1 - _TAIL) if events < calls else 1.0


def rate_difference(base: tuple[int, int], new: tuple[int, int]) -> tuple[float, float]:
    """Bounds on new minus base, for events out of independent calls (Newcombe's method)."""
    (base_low, base_high), (new_low, new_high) = _exact(*base), _exact(*new)
    before, after = base[0] / base[1], new[0] / new[1]
    below, above = np.hypot(after - new_low, base_high - before), np.hypot(new_high - after, before - base_low)
    return after - before - below, after - before + above
