"""Adjusting a profile until what it synthesises is like the trace.

A profile draws lengths independently, and real sessions do not: long ones also read more. So a first estimate misses.
"""

import copy
import math
from collections.abc import Iterator
from itertools import count
from typing import Any

from loadgen.workload.fitting.estimate import rounded
from loadgen.workload.library import parse_profile
from loadgen.workload.session import Session
from loadgen.workload.shape import shape
from loadgen.workload.synthesis import synthesise

_ROUNDS, _CALLS, _MIN_SESSIONS = 10, 20_000, 1000
_MANY_SESSIONS = 200
_CLOSE = 0.33  # of what a fit is allowed: 15% in lengths and counts, and 3 points in the hit rate
Figures = dict[str, Any]


def synthetic(data: dict[str, Any]) -> Figures:
    """The shape of the sessions that `inspect` would show, or of more where they are short."""
    profile = parse_profile(data, "the fitted profile")

    def sessions() -> Iterator[Session]:
        calls = 0
        for index in count():
            yield (session := synthesise(profile, 0, index))
            calls += len(session.steps)
            if calls > 5 * _CALLS or (calls > _CALLS and index + 1 >= _MIN_SESSIONS):
                return

    return shape(sessions())


def _scaled(given: Any, factor: float, most: float, least: float = 1.0) -> Any:
    if isinstance(given, dict):
        return {name: _scaled(value, factor, most, least) for name, value in given.items()}
    return rounded(min(most, max(least, given * factor)))


def _with(first: dict[str, Any], knobs: dict[str, float]) -> dict[str, Any]:
    data = copy.deepcopy(first)
    for knob, names, most in (
        ("opening", ["opening_tokens"], 1e7),
        ("growth", ["tool_result_tokens", "user_tokens"], 1e7),
        ("calls", ["calls"], 1e4),
    ):
        data |= {name: _scaled(first[name], knobs[knob], most) for name in names}
    least = max(512, 1.15 * first["system_tokens"] / 0.85 / 0.9)
    data["context_window"] = int(_scaled(first["context_window"], knobs["window"], 1e7, least))
    return data | {"edit_share": rounded(max(0.0, knobs["edits"]))}


def _ratios(trace: Figures, ours: Figures) -> list[float]:
    """Prompts at the median and p90, then calls a session: their mean, and with enough sessions their percentiles."""
    points = ("mean", "p50", "p90") if trace["sessions"] >= _MANY_SESSIONS else ("mean",)
    figures = (("prompt_tokens", "p50"), ("prompt_tokens", "p90"), *(("calls_per_session", point) for point in points))
    return [max(1, trace[name][point]) / max(1, ours[name][point]) for name, point in figures]


def refine(first: dict[str, Any], trace: Figures) -> tuple[dict[str, Any], Figures]:
    """The best of a few rounds, and its shape."""
    knobs, tried = {"opening": 1.0, "growth": 1.0, "window": 1.0, "calls": 1.0, "edits": 0.0}, []
    for _ in range(_ROUNDS):
        ours = synthetic(data := _with(first, knobs))
        (median, tail, *calls), excess = _ratios(trace, ours), ours["ideal_hit_rate"] - trace["ideal_hit_rate"]
        miss = max(*(abs(math.log(ratio)) / 0.15 for ratio in (median, tail, *calls)), abs(excess) / 0.03)
        tried.append((miss, data, ours))
        if miss < _CLOSE:
            break
        if excess < 0 and not knobs["edits"]:  # too many new tokens, and no edits left to take away
            knobs["growth"] *= max(0.5, (1 - trace["ideal_hit_rate"]) / (1 - ours["ideal_hit_rate"]))
        else:
            knobs["growth"] *= (tail / median) ** 0.5 * median**0.3
        knobs["opening"] *= median
        knobs["window"] *= tail**0.8
        knobs["calls"] *= (max(calls) * min(calls)) ** 0.4
        knobs["edits"] = min(1.0, max(0.0, knobs["edits"] + excess))
    return min(tried, key=lambda each: each[0])[1:]
