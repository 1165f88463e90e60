"""Which load to try next: grow, bracket, bisect, then confirm."""

import math
from dataclasses import dataclass

MET, MISSED = "met", "missed"
THIN, HELD = "too_few_samples", "no_evidence"  # more load cures the first, and not the second
RESOLUTION = 1.1
Tried = list[tuple[float, str]]  # each level's load and verdict


@dataclass(frozen=True)
class Bracket:
    low: float | None  # the highest load that always met the SLOs, below any that missed
    high: float | None
    confirmed: bool


def bracket(tried: Tried) -> Bracket:
    high = min((load for load, verdict in tried if verdict == MISSED), default=None)
    low = max((load for load, verdict in tried if verdict == MET and load < (high or math.inf)), default=None)
    return Bracket(low, high, tried.count((low or 0, MET)) > 1)


def _rounded(load: float, whole: bool) -> float:
    return max(1, round(load)) if whole else float(f"{load:.3g}")


def next_load(tried: Tried, start: float, whole: bool, levels_left: int, most: float = math.inf) -> float | None:
    """None when the search is over. Users come in `whole` numbers. The last level is kept for the repeat."""
    if not tried or levels_left < 1:
        return start if levels_left > 0 else None
    found, loads = bracket(tried), [load for load, _ in tried]
    above = [load for load, verdict in tried if verdict in (MISSED, HELD) and load > (found.low or 0)]
    ceiling = min(above, default=math.inf)
    floor = max((load for load in loads if load < ceiling), default=0.0)
    if ceiling == math.inf:
        load = min(2 * floor, most)
    else:
        load = math.sqrt(floor * ceiling) if floor else ceiling / (2 if len(tried) < 3 else 4)
    repeat = found.low if found.low and loads.count(found.low) == 1 else None
    settled = (load := _rounded(load, whole)) in loads or ceiling <= RESOLUTION * floor
    return repeat if settled or (repeat and levels_left == 1) else load
