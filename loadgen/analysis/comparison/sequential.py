"""Intervals for an experiment that is judged after each pair of trials, and may stop there."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from loadgen.analysis.comparison.intervals import CONFIDENCE, Interval

MOST_LOOKS = 5  # within one budget
TRIAL_NOISE = 0.025  # how far the speed of two equal fleets is taken to differ in one pair of trials, at the least


@dataclass(frozen=True)
class Estimate:
    """Of a change from the base to the new arm."""

    value: float
    error: float  # the standard error that the samples show
    degrees_of_freedom: int  # of that
    by_pair: list[float]  # the change in each pair of trials


def clustered(value: float, shares: ArrayLike, sessions: ArrayLike, by_pair: list[float]) -> Estimate:
    """`shares` has each call's part in the error of `value`. Those of one session are not independent."""
    _, numbers = np.unique(np.asarray(sessions), return_inverse=True)
    by_session = np.bincount(numbers, np.asarray(shares, float))
    degrees_of_freedom = len(by_session) - 1
    variance = (by_session**2).sum() * len(by_session) / max(1, degrees_of_freedom)
    return Estimate(value, math.sqrt(variance), degrees_of_freedom, by_pair)


def clustered_mean(changes: np.ndarray, sessions: ArrayLike, pairs: ArrayLike) -> Estimate:
    pair_numbers = np.asarray(pairs)
    by_pair = [float(changes[pair_numbers == pair].mean()) for pair in np.unique(pair_numbers)]
    return clustered(float(changes.mean()), (changes - changes.mean()) / len(changes), sessions, by_pair)


@dataclass(frozen=True)
class Looks:
    """Each look takes an equal part of the chance of a false alarm (Bonferroni's rule)."""

    pairs: int  # so far
    in_blocks: bool = False  # all the base's trials ran before the new arm's, so a drift does not average out

    @property
    def tail(self) -> float:
        return (1 - CONFIDENCE) / 2 / max(MOST_LOOKS, self.pairs)

    @property
    def confidence(self) -> float:
        return round(1 - 2 * self.tail, 4)

    def interval(self, estimate: Estimate, trial_noise: float = TRIAL_NOISE) -> Interval:
        if estimate.degrees_of_freedom < 1:
            return Interval(estimate.value, -math.inf, math.inf)
        normal = special.ndtri(1 - self.tail)
        pairs = len(estimate.by_pair)
        within_trials = special.stdtrit(estimate.degrees_of_freedom, 1 - self.tail) * estimate.error
        between_trials = normal * np.std(estimate.by_pair, ddof=1) / math.sqrt(pairs) if pairs > 1 else 0.0
        unseen = normal * trial_noise / (1 if self.in_blocks else math.sqrt(pairs))
        reach = math.hypot(max(within_trials, between_trials), unseen)
        return Interval(estimate.value, estimate.value - reach, estimate.value + reach)
