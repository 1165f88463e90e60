"""Which load to try next: double it until a level misses, bisect, then repeat the best level to confirm it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

RESOLUTION = 1.1  # the search ends when the load that missed is within this many times the one below it
_LEVELS_BEFORE_STEEPER_DESCENT = 3


class LevelVerdict(StrEnum):
    """What one level of a sweep says about the SLOs."""

    MET = "met"
    MISSED = "missed"
    TOO_FEW_SAMPLES = "too_few_samples"  # more load gives more samples, so the search goes on upwards
    NO_EVIDENCE = "no_evidence"  # something other than the fleet decided it, and more load would not help

    @property
    def wording(self) -> str:
        return "could not be judged" if self is LevelVerdict.NO_EVIDENCE else self.replace("_", " ")


class TriedLoad(Protocol):
    """What the search needs to know of a level."""

    @property
    def load(self) -> float: ...

    @property
    def verdict(self) -> LevelVerdict: ...


@dataclass(frozen=True)
class Bracket:
    """The two loads that the capacity lies between."""

    low: float | None  # the highest load that met the SLOs, below any that missed
    high: float | None  # the lowest load that missed
    confirmed: bool  # whether `low` met them twice


def bracket(tried: Sequence[TriedLoad]) -> Bracket:
    missed = [level.load for level in tried if level.verdict == LevelVerdict.MISSED]
    met = [level.load for level in tried if level.verdict == LevelVerdict.MET]
    high = min(missed, default=None)
    low = max((load for load in met if high is None or load < high), default=None)
    return Bracket(low, high, confirmed=low is not None and met.count(low) > 1)


def _rounded(load: float, whole: bool) -> float:
    return max(1, round(load)) if whole else float(f"{load:.3g}")


def _load_between(floor: float, ceiling: float, levels_tried: int, most: float) -> float:
    """`floor` is 0 if every load was too high, and `ceiling` is infinite if none was."""
    if ceiling == math.inf:
        return min(2 * floor, most)
    if floor:
        return math.sqrt(floor * ceiling)
    if levels_tried < _LEVELS_BEFORE_STEEPER_DESCENT:
        return ceiling / 2
    return ceiling / 4


def can_narrow(low: float, high: float, whole: bool) -> bool:
    """Whether the search would try another load between these two, given the levels to do so."""
    return high > RESOLUTION * low and low < _rounded(math.sqrt(low * high), whole) < high


def next_load(
    tried: Sequence[TriedLoad], start: float, whole: bool, levels_left: int, most: float = math.inf
) -> float | None:
    """None when the search is over. Users come in `whole` numbers. The last level is kept for the repeat."""
    if levels_left < 1:
        return None
    if not tried:
        return start
    loads = [level.load for level in tried]
    best = bracket(tried).low
    too_high = [level.load for level in tried if level.verdict in (LevelVerdict.MISSED, LevelVerdict.NO_EVIDENCE)]
    ceiling = min((load for load in too_high if load > (best or 0)), default=math.inf)
    floor = max((load for load in loads if load < ceiling), default=0.0)
    candidate = _rounded(_load_between(floor, ceiling, len(tried), most), whole)
    repeat = best if best and loads.count(best) == 1 else None
    is_bracketed = floor > 0 and ceiling < math.inf
    narrow_enough = not can_narrow(floor, ceiling, whole) if is_bracketed else candidate in loads
    if narrow_enough or (repeat and levels_left == 1):
        return repeat
    return candidate
