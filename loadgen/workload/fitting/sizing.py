"""What sizing needs from a trace: calls per hour of work, and the hit rate over time."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from loadgen.workload.session import Session
from loadgen.workload.shape import sharing

BREAK_S = 1800.0  # a longer pause is not work
_BINS = 12
_WIDTHS_S = (1, 5, 10, 30, 60, 300, 600, 1800, 3600, 2 * 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)


def _work_s(session: Session) -> float:
    spans = sorted((s.blocks.at_s, s.blocks.at_s + (s.blocks.duration_s or 0.0)) for s in session.steps if s.blocks)
    work_s, until_s = 0.0, spans[0][0]
    for start_s, end_s in spans:
        until_s = start_s if start_s - until_s > BREAK_S else until_s
        work_s, until_s = work_s + max(0.0, end_s - until_s), max(until_s, end_s)
    return work_s


def sizing_figures(sessions: Sequence[Session], shows_work: bool, shares: bool) -> dict[str, Any]:
    """Work runs from a session's first call to its last, without its breaks. That takes sessions, and fine times."""
    seconds: dict[int, Counter[str]] = defaultdict(Counter)
    work_s, busy_s, untimed = 0.0, 0.0, 0
    for session in sessions:
        work_s += _work_s(session)
        for agent, call, shared in sharing(session):
            step = agent.steps[call]
            assert step.blocks
            busy_s, untimed = busy_s + (step.blocks.duration_s or 0.0), untimed + (step.blocks.duration_s is None)
            tally = seconds[int(step.blocks.at_s)]
            tally.update(calls=1, prompt=step.prompt_tokens, ideal=shared.tokens)
            if step.blocks.cached_tokens is not None:
                tally.update(reported=step.prompt_tokens, cached=step.blocks.cached_tokens)
    span_s = max(seconds) + 1
    width_s = next((width for width in _WIDTHS_S if width * _BINS >= span_s), math.ceil(span_s / _BINS))
    bins: dict[int, Counter[str]] = defaultdict(Counter)
    for second, tally in sorted(seconds.items()):
        bins[second // width_s * width_s].update(tally)
    calls, worked = sum(tally["calls"] for tally in bins.values()), shows_work and work_s > 0
    return {
        "calls_per_hour_of_work": calls / work_s * 3600 if worked else None,
        "calls_per_hour": calls / span_s * 3600,
        "duty_cycle": busy_s / work_s * calls / (calls - untimed) if worked and untimed < 0.2 * calls else None,
        "hit_rate_over_time": [
            {
                "from_s": from_s,
                "calls": tally["calls"],
                "ideal": tally["ideal"] / tally["prompt"] if shares and tally["prompt"] else None,
                "observed": tally["cached"] / tally["reported"] if tally["reported"] else None,
            }
            for from_s, tally in bins.items()
        ],
    }
