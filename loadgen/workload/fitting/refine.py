"""Adjusting a profile until what it synthesises is like the trace.

A profile draws lengths independently, and real sessions do not: long ones also read more. So a first estimate misses.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from loadgen.workload.distribution import MAX_NUMBER, MAX_TOKENS, Written
from loadgen.workload.fitting.estimate import rounded, smallest_window
from loadgen.workload.library import parse_profile
from loadgen.workload.profile import Profile, ProfileYaml
from loadgen.workload.session import Session
from loadgen.workload.shape import Shape, measure_shape
from loadgen.workload.synthesis import synthesise

# How far a fitted profile may be from its trace.
LENGTH_TOLERANCE = 0.15  # relative, in lengths and counts
HIT_RATE_TOLERANCE = 0.03

_CLOSE_ENOUGH = 0.33  # of those tolerances
_ROUNDS = 10
# Each round synthesises this many calls and this many sessions, but stops at five times the calls.
_SAMPLE_CALLS = 20_000
_SAMPLE_SESSIONS = 1000
_MANY_SESSIONS = 200  # that a trace needs for percentiles of their lengths to mean something


@dataclass(frozen=True)
class Candidate:
    profile: ProfileYaml
    shape: Shape  # of the sessions that it synthesises


@dataclass(frozen=True)
class _Adjustment:
    """Changes to the first estimate. All but the last are factors."""

    opening: float = 1.0  # on the first message
    growth: float = 1.0  # on each later one
    window: float = 1.0
    calls: float = 1.0
    edit_share: float = 0.0


@dataclass(frozen=True)
class _Gap:
    """How a candidate differs from the trace. A ratio is the trace's figure over the candidate's."""

    prompt_p50_ratio: float
    prompt_p90_ratio: float
    calls_ratios: list[float]  # calls a session: the mean, and with enough sessions p50 and p90
    hit_rate: float  # the candidate's
    wanted_hit_rate: float

    @property
    def excess_hit_rate(self) -> float:
        return self.hit_rate - self.wanted_hit_rate

    @property
    def size(self) -> float:
        """The largest difference, in tolerances."""
        ratios = [self.prompt_p50_ratio, self.prompt_p90_ratio, *self.calls_ratios]
        in_lengths = max(abs(math.log(ratio)) / LENGTH_TOLERANCE for ratio in ratios)
        return max(in_lengths, abs(self.excess_hit_rate) / HIT_RATE_TOLERANCE)


def _sample(profile: Profile) -> Iterator[Session]:
    """The sessions that `inspect` would show, or more where they are short."""
    calls = 0
    for index in count():
        session = synthesise(profile, 0, index)
        yield session
        calls += len(session.steps)
        if calls > 5 * _SAMPLE_CALLS or (calls > _SAMPLE_CALLS and index + 1 >= _SAMPLE_SESSIONS):
            return


def try_profile(profile: ProfileYaml) -> Candidate:
    return Candidate(profile, measure_shape(_sample(parse_profile(profile, "the fitted profile"))))


def _scaled_value(value: float, factor: float, most: float, least: float = 1.0) -> float:
    return rounded(min(most, max(least, value * factor)))


def _scaled(distribution: Written, factor: float, most: float) -> Written:
    if isinstance(distribution, dict):
        return {name: _scaled_value(value, factor, most) for name, value in distribution.items()}
    return _scaled_value(distribution, factor, most)


def _adjusted(estimate: ProfileYaml, adjustment: _Adjustment) -> ProfileYaml:
    least_window = smallest_window(estimate["system_tokens"])
    return copy.deepcopy(estimate) | {
        "opening_tokens": _scaled(estimate["opening_tokens"], adjustment.opening, MAX_TOKENS),
        "tool_result_tokens": _scaled(estimate["tool_result_tokens"], adjustment.growth, MAX_TOKENS),
        "user_tokens": _scaled(estimate["user_tokens"], adjustment.growth, MAX_TOKENS),
        "calls": _scaled(estimate["calls"], adjustment.calls, MAX_NUMBER),
        "context_window": int(_scaled_value(estimate["context_window"], adjustment.window, MAX_TOKENS, least_window)),
        "edit_share": rounded(adjustment.edit_share),
    }


def _ratio(of_trace: float, of_candidate: float) -> float:
    return max(1, of_trace) / max(1, of_candidate)


def _gap(trace: Shape, wanted_hit_rate: float, candidate: Shape) -> _Gap:
    assert trace.sessions and trace.calls_per_session and candidate.calls_per_session
    calls_ratios = [_ratio(trace.calls_per_session.mean, candidate.calls_per_session.mean)]
    if trace.sessions >= _MANY_SESSIONS:
        calls_ratios.append(_ratio(trace.calls_per_session.p50, candidate.calls_per_session.p50))
        calls_ratios.append(_ratio(trace.calls_per_session.p90, candidate.calls_per_session.p90))
    return _Gap(
        prompt_p50_ratio=_ratio(trace.prompt_tokens.p50, candidate.prompt_tokens.p50),
        prompt_p90_ratio=_ratio(trace.prompt_tokens.p90, candidate.prompt_tokens.p90),
        calls_ratios=calls_ratios,
        hit_rate=candidate.ideal_hit_rate or 0.0,
        wanted_hit_rate=wanted_hit_rate,
    )


def _next_adjustment(last: _Adjustment, gap: _Gap) -> _Adjustment:
    """Powers below 1 damp the steps, since each factor also moves the other figures."""
    if gap.excess_hit_rate < 0 and not last.edit_share:  # too many new tokens, and no edits left to take away
        growth = max(0.5, (1 - gap.wanted_hit_rate) / (1 - gap.hit_rate))
    else:
        growth = (gap.prompt_p90_ratio / gap.prompt_p50_ratio) ** 0.5 * gap.prompt_p50_ratio**0.3
    return _Adjustment(
        opening=last.opening * gap.prompt_p50_ratio,
        growth=last.growth * growth,
        window=last.window * gap.prompt_p90_ratio**0.8,
        calls=last.calls * (max(gap.calls_ratios) * min(gap.calls_ratios)) ** 0.4,
        edit_share=min(1.0, max(0.0, last.edit_share + gap.excess_hit_rate)),
    )


def refine(estimate: ProfileYaml, trace: Shape, wanted_hit_rate: float) -> Candidate:
    """The best of a few rounds."""
    adjustment = _Adjustment()
    by_gap_size: dict[float, Candidate] = {}
    for _ in range(_ROUNDS):
        candidate = try_profile(_adjusted(estimate, adjustment))
        gap = _gap(trace, wanted_hit_rate, candidate.shape)
        by_gap_size.setdefault(gap.size, candidate)
        if gap.size < _CLOSE_ENOUGH:
            break
        adjustment = _next_adjustment(adjustment, gap)
    return by_gap_size[min(by_gap_size)]
