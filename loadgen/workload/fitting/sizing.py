"""What sizing needs from a trace: calls per hour of work, and the hit rate over time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from loadgen.workload.session import Session
from loadgen.workload.shape import Spread
from loadgen.workload.sharing import planned_calls
from loadgen.workload.workload import Trace

BREAK_S = 1800.0  # a longer pause is not work
_MAX_UNTIMED_SHARE = 0.2  # of calls with no duration: more leave the duty cycle unknown
_BINS = 12
_BIN_WIDTHS_S = (1, 5, 10, 30, 60, 300, 600, 1800, 3600, 2 * 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)


@dataclass(frozen=True)
class HitRateBin:
    from_s: int  # into the trace, or into each session where they have no common clock
    calls: int
    ideal: float | None  # of prompt tokens, with one cache that never evicts
    observed: float | None  # of prompt tokens, as recorded


@dataclass(frozen=True)
class SizingFigures:
    """Work runs from a session's first call to its last, without its breaks. That takes sessions, and fine times."""

    calls_per_hour_of_work: float | None  # of one person
    calls_per_hour: float | None  # of everyone; None where the sessions have no common clock
    duty_cycle: float | None  # calls in flight for one person at work, on average
    hit_rate_over_time: list[HitRateBin]
    prompt_tokens: Spread


@dataclass(slots=True)
class _Totals:
    """Of the calls that start in one stretch of time."""

    calls: int = 0
    prompt_tokens: int = 0
    shared_tokens: int = 0
    cached_tokens: int = 0
    tokens_with_cache_record: int = 0

    def add(self, other: "_Totals") -> None:
        self.calls += other.calls
        self.prompt_tokens += other.prompt_tokens
        self.shared_tokens += other.shared_tokens
        self.cached_tokens += other.cached_tokens
        self.tokens_with_cache_record += other.tokens_with_cache_record


def _work_s(session: Session) -> float:
    calls = [step.blocks for step in session.steps if step.blocks]
    spans = sorted((call.at_s, call.at_s + (call.duration_s or 0.0)) for call in calls)
    work_s = 0.0
    counted_until_s = min(call.at_s for call in calls)
    for start_s, end_s in spans:
        if start_s - counted_until_s > BREAK_S:
            counted_until_s = start_s
        work_s += max(0.0, end_s - counted_until_s)
        counted_until_s = max(counted_until_s, end_s)
    return work_s


class _Tally:
    def __init__(self) -> None:
        self.by_second: dict[int, _Totals] = defaultdict(_Totals)
        self.calls = 0
        self.untimed_calls = 0
        self.work_s = 0.0
        self.busy_s = 0.0

    def add(self, session: Session) -> None:
        self.work_s += _work_s(session)
        for planned in planned_calls(session):
            recorded = planned.step.blocks
            assert recorded
            self.calls += 1
            if recorded.duration_s is None:
                self.untimed_calls += 1
            else:
                self.busy_s += recorded.duration_s
            totals = self.by_second[int(recorded.at_s)]
            totals.calls += 1
            totals.prompt_tokens += planned.step.prompt_tokens
            totals.shared_tokens += planned.shared.tokens
            if recorded.cached_tokens is not None:
                totals.cached_tokens += recorded.cached_tokens
                totals.tokens_with_cache_record += planned.step.prompt_tokens

    @property
    def span_s(self) -> int:
        return max(self.by_second) + 1

    def duty_cycle(self) -> float | None:
        if self.untimed_calls >= _MAX_UNTIMED_SHARE * self.calls:
            return None
        return self.busy_s / self.work_s * self.calls / (self.calls - self.untimed_calls)


def _hit_rate_bin(from_s: int, totals: _Totals, knows_sharing: bool) -> HitRateBin:
    recorded_tokens = totals.tokens_with_cache_record
    return HitRateBin(
        from_s=from_s,
        calls=totals.calls,
        ideal=totals.shared_tokens / totals.prompt_tokens if knows_sharing and totals.prompt_tokens else None,
        observed=totals.cached_tokens / recorded_tokens if recorded_tokens else None,
    )


def _hit_rate_over_time(tally: _Tally, knows_sharing: bool) -> list[HitRateBin]:
    span_s = tally.span_s
    width_s = next((width_s for width_s in _BIN_WIDTHS_S if width_s * _BINS >= span_s), math.ceil(span_s / _BINS))
    bins: dict[int, _Totals] = defaultdict(_Totals)
    for second in sorted(tally.by_second):
        bins[second // width_s * width_s].add(tally.by_second[second])
    return [_hit_rate_bin(from_s, totals, knows_sharing) for from_s, totals in bins.items()]


def sizing_figures(sessions: Sequence[Session], trace: Trace, prompt_tokens: Spread, shows_work: bool) -> SizingFigures:
    tally = _Tally()
    for session in sessions:
        tally.add(session)
    knows_work = shows_work and tally.work_s > 0
    return SizingFigures(
        calls_per_hour_of_work=tally.calls / tally.work_s * 3600 if knows_work else None,
        calls_per_hour=tally.calls / tally.span_s * 3600 if trace.common_clock else None,
        duty_cycle=tally.duty_cycle() if knows_work else None,
        hit_rate_over_time=_hit_rate_over_time(tally, knows_sharing=trace.sharing is not None),
        prompt_tokens=prompt_tokens,
    )
