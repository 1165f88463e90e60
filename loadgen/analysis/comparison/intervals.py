"""Intervals for the change in a statistic between two arms.

Calls of one session are not independent, and sessions of one trial share a server. So an interval is the wider of
two: a bootstrap of whole sessions, and a jackknife over the pairs of trials. Both work by giving each session a weight.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from loadgen.analysis.stats.percentiles import central_interval, weighted_percentiles

CONFIDENCE = 0.90  # two-sided, so each end is a one-sided test at 5%
MIN_SESSIONS = 8  # fewer cannot be resampled
_TAIL = (1 - CONFIDENCE) / 2
_MAX_RESAMPLES = 400
_MIN_RESAMPLES = 100
_RESAMPLED_CALLS = 2e7  # long runs get fewer resamples, to keep near this many calls in all

Statistic = Callable[[np.ndarray], np.ndarray]  # from a weight for each session, to a value or several


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    def widened_to(self, other: "Interval") -> "Interval":
        """Wide enough to hold another too. An end that could not be computed has no bound."""
        low = -math.inf if math.isnan(other.low) else other.low
        high = math.inf if math.isnan(other.high) else other.high
        return Interval(self.estimate, min(self.low, low), max(self.high, high))

    def negated(self) -> "Interval":
        return Interval(-self.estimate, -self.high, -self.low)


@dataclass(frozen=True)
class EventCount:
    events: int
    calls: int  # that they were counted among


def percentiles_of(values: np.ndarray, sessions: np.ndarray, shares: list[float]) -> Statistic:
    """`sessions` gives the session of each value."""
    order = np.argsort(values)
    ordered_values = values[order]
    ordered_sessions = sessions[order]
    return lambda weights: weighted_percentiles(ordered_values, weights[ordered_sessions], shares)


def ratio_of_sums(top: np.ndarray, bottom: np.ndarray, sessions: np.ndarray, session_count: int) -> Statistic:
    top_by_session = np.bincount(sessions, top, session_count)
    bottom_by_session = np.bincount(sessions, bottom, session_count)
    return lambda weights: np.array([weights @ top_by_session / (weights @ bottom_by_session)])


def _jackknife(change: Statistic, estimates: np.ndarray, groups: np.ndarray) -> list[Interval]:
    names = np.unique(groups)
    degrees_of_freedom = len(names) - 1
    without_each_group = np.array([change((groups != name).astype(float)) for name in names])
    standard_error = np.sqrt(degrees_of_freedom * without_each_group.var(axis=0))
    half_width = special.stdtrit(degrees_of_freedom, 1 - _TAIL) * standard_error
    return list(map(Interval, estimates, estimates - half_width, estimates + half_width))


def _bootstrap(change: Statistic, estimates: np.ndarray, sessions: int, calls: int) -> list[Interval]:
    rng = np.random.default_rng(0)
    resamples = int(np.clip(_RESAMPLED_CALLS / calls, _MIN_RESAMPLES, _MAX_RESAMPLES))
    draws = []
    for _ in range(resamples):
        drawn_sessions = rng.integers(sessions, size=sessions)
        draws.append(change(np.bincount(drawn_sessions, minlength=sessions)))
    # A bootstrap of few sessions is too narrow by the step from the normal to Student's t.
    tail = special.ndtr(special.stdtrit(sessions - 1, _TAIL) * np.sqrt(sessions / (sessions - 1)))
    lows, highs = central_interval(draws, tail)
    return list(map(Interval, estimates, lows, highs))


def intervals(change: Statistic, groups: np.ndarray, bootstrap_calls: int = 0) -> list[Interval]:
    """One for each value of the statistic. It has no bounds where neither method applies.

    `groups` gives each session's pair of trials. `bootstrap_calls` is how many calls the statistic reads, or 0 for
    no bootstrap.
    """
    sessions = len(groups)
    by_method = []
    with np.errstate(all="ignore"):
        estimates = change(np.ones(sessions))
        if len(np.unique(groups)) > 1:
            by_method.append(_jackknife(change, estimates, groups))
        if bootstrap_calls and sessions >= MIN_SESSIONS:
            by_method.append(_bootstrap(change, estimates, sessions, bootstrap_calls))
    if not by_method:
        return [Interval(estimate, -math.inf, math.inf) for estimate in estimates]
    widest = [Interval(estimate, estimate, estimate) for estimate in estimates]
    for method_intervals in by_method:
        widest = list(map(Interval.widened_to, widest, method_intervals))
    return widest


def _exact_rate(count: EventCount) -> Interval:
    """Clopper-Pearson. No event in n calls still leaves a rate of up to 3/n."""
    others = count.calls - count.events
    low = special.betaincinv(count.events, others + 1, _TAIL) if count.events else 0.0
    high = special.betaincinv(count.events + 1, others, 1 - _TAIL) if others else 1.0
    return Interval(count.events / count.calls, low, high)


def rate_difference(base_count: EventCount, new_count: EventCount) -> Interval:
    """New minus base, for events in independent calls (Newcombe's method)."""
    base = _exact_rate(base_count)
    new = _exact_rate(new_count)
    difference = new.estimate - base.estimate
    below = np.hypot(new.estimate - new.low, base.high - base.estimate)
    above = np.hypot(new.high - new.estimate, base.estimate - base.low)
    return Interval(difference, difference - below, difference + above)
