"""The steady state: where in its session a user would be, at a moment picked at random in a long run.

Long sessions and long pauses hold more of that time, so they are drawn more often.
"""

import bisect
import math
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from loadgen.workload.session import MAIN, Session, key
from loadgen.workload.workload import Workload

# A nominal server. Taking these from the real one would give the two arms of a comparison different sessions.
NOMINAL_TTFT_S = 0.3
NOMINAL_TPOT_S = 0.015
POOL_SESSIONS = 1000
POOL_CALLS = 20_000
RECORDED_POOL_CALLS = 200_000
_GOLDEN = (math.sqrt(5) - 1) / 2

Timeline = dict[str, list[tuple[float, float]]]


def timeline(session: Session, max_idle_s: float = math.inf) -> Timeline:
    """When each agent's calls start and end on the nominal server."""
    times: Timeline = {}

    def play(index: int, now: float) -> None:
        agent = session.agents[index]
        spans = times[agent.name] = []
        children = [(i, child.after) for i, child in enumerate(session.agents) if child.parent == agent.name]
        for call in range(-1, len(agent.steps)):
            if call >= 0:
                step = agent.steps[call]
                start = max([now, *(times[name][-1][1] for name in step.joins)]) + min(step.wait_s, max_idle_s)
                now = start + NOMINAL_TTFT_S + step.output_tokens * NOMINAL_TPOT_S
                spans.append((start, now))
            for child, after in children:
                if after == call:
                    play(child, now)

    play(0, 0.0)
    return times


class Resume(NamedTuple):
    """Where one agent of a joined session picks up."""

    call: int  # the next one to send
    idle_s: float  # how long it has been idle already
    busy_share: float  # of its last call, the part that would still be running


@dataclass(frozen=True)
class Entry:
    """A session that is joined midway. Agents that have not started yet have no Resume."""

    plan: int
    agents: dict[str, Resume]
    wait_s: float = 0.0  # where the user is still resting before the session


class SteadyState:
    """Draws entry points from a pool of the workload's first sessions."""

    def __init__(self, workload: Workload, seed: int, max_idle_s: float, with_gaps: bool) -> None:
        self._workload, self._seed, self._max_idle_s = workload, seed, max_idle_s
        self._gaps: list[float] = []
        self._joined: dict[int, tuple[Session, Timeline]] = {}
        spans, calls, tokens, output = [], 0, 0, 0
        for index in range(len(workload.recorded) or POOL_SESSIONS):
            session = workload.session(seed, index)
            self._gaps.append(min(session.gap_s, max_idle_s) if with_gaps else 0.0)
            spans.append(self._gaps[-1] + max(times[-1][1] for times in timeline(session, max_idle_s).values()))
            calls, output = calls + len(session.steps), output + sum(step.output_tokens for step in session.steps)
            tokens += sum(step.prompt_tokens for step in session.steps)
            if calls > (POOL_CALLS if workload.profile else RECORDED_POOL_CALLS):
                break
        self._ends = list(accumulate(spans))
        self.session_s = self._ends[-1] / len(spans)
        self.calls_per_session = calls / len(spans)
        self.prompt_tokens_per_call, self.output_tokens_per_call = tokens / calls, output / calls
        self.duty_cycle = (calls * NOMINAL_TTFT_S + output * NOMINAL_TPOT_S) / self._ends[-1]  # calls in flight

    def entry(self, user: int) -> Entry:
        """Users' moments follow the golden ratio, so that even a few of them cover the pool evenly."""
        moment = (key(self._seed, "steady") / 2**64 + user * _GOLDEN) % 1 * self._ends[-1]
        plan = bisect.bisect(self._ends, moment)
        now = moment - (self._ends[plan - 1] if plan else 0.0) - self._gaps[plan]
        if now < 0:
            return Entry(plan, {}, -now)
        if plan not in self._joined:
            session = self._workload.session(self._seed, plan)
            self._joined[plan] = (session, timeline(session, self._max_idle_s))
        (session, times), agents = self._joined[plan], {}
        for agent in session.agents:
            spans = times[agent.name]
            if call := sum(start <= now for start, _ in spans):
                start, end = spans[call - 1]
                joins = agent.steps[call].joins if call < len(spans) else ()
                ready = max([end, *(times[name][-1][1] for name in joins)])
                agents[agent.name] = Resume(call, max(0.0, now - ready), max(0.0, (end - now) / (end - start)))
        return Entry(plan, agents if MAIN in agents else {})
