"""The steady state: where in its session a user would be, at a moment picked at random in a long run.

Long sessions and long pauses hold more of that time, so they are drawn more often.
"""

import bisect
import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from loadgen.workload.session import MAIN, Agent, Session, Step, key
from loadgen.workload.workload import Workload

# A nominal server. Taking these from the real one would give the two arms of a comparison different sessions.
NOMINAL_TTFT_S = 0.3
NOMINAL_TPOT_S = 0.015
# The pool is the workload's first sessions, up to these limits.
POOL_SESSIONS = 1000
POOL_CALLS = 20_000
RECORDED_POOL_CALLS = 200_000
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Span(NamedTuple):
    """Of one call, from the start of its session."""

    start_s: float
    end_s: float


Timeline = dict[str, list[Span]]  # by agent


def _ready_s(step: Step, previous_end_s: float, times: Timeline) -> float:
    """When a step's wait begins: its agent's last call has ended, and so have the subagents that it waits for."""
    ready_s = previous_end_s
    for name in step.joins:
        ready_s = max(ready_s, times[name][-1].end_s)
    return ready_s


def timeline(session: Session, max_idle_s: float = math.inf) -> Timeline:
    """When each agent's calls start and end on the nominal server."""
    times: Timeline = {}

    def add_agent(agent: Agent, now_s: float) -> None:
        times[agent.name] = []
        children = [child for child in session.agents if child.parent == agent.name]
        add_children(children, -1, now_s)
        for call, step in enumerate(agent.steps):
            start_s = _ready_s(step, now_s, times) + min(step.wait_s, max_idle_s)
            now_s = start_s + NOMINAL_TTFT_S + step.output_tokens * NOMINAL_TPOT_S
            times[agent.name].append(Span(start_s, now_s))
            add_children(children, call, now_s)

    def add_children(children: list[Agent], after_call: int, now_s: float) -> None:
        for child in children:
            if child.after == after_call:
                add_agent(child, now_s)

    add_agent(session.agents[0], 0.0)
    return times


class Resume(NamedTuple):
    """Where one agent of a session that is joined midway picks up."""

    call: int  # the next one to send
    idle_s: float  # how long it has been idle already
    busy_share: float  # of its last call, the part that would still be running


@dataclass(frozen=True)
class Entry:
    """A session that is joined midway."""

    plan: int  # the session's index in the workload
    agents: dict[str, Resume]  # by name, without those that have not started yet
    wait_s: float = 0.0  # where the user is still resting before the session


class _TimedSession(NamedTuple):
    session: Session
    times: Timeline


def _resume(agent: Agent, times: Timeline, now_s: float) -> Resume | None:
    """None for an agent that has not started by then."""
    spans = times[agent.name]
    calls_started = sum(span.start_s <= now_s for span in spans)
    if not calls_started:
        return None
    last = spans[calls_started - 1]
    ready_s = last.end_s
    if calls_started < len(spans):
        ready_s = _ready_s(agent.steps[calls_started], last.end_s, times)
    return Resume(
        call=calls_started,
        idle_s=max(0.0, now_s - ready_s),
        busy_share=max(0.0, (last.end_s - now_s) / (last.end_s - last.start_s)),
    )


class SteadyState:
    """Lays the sessions of the pool end to end, as one user would run them, and draws entry points along them."""

    session_s: float  # the mean, with the gap before it
    calls_per_session: float
    prompt_tokens_per_call: float
    output_tokens_per_call: float
    duty_cycle: float  # calls in flight for one user, on average

    def __init__(
        self, workload: Workload, seed: int, max_idle_s: float, with_gaps: bool, keep_sessions: bool = False
    ) -> None:
        """`keep_sessions` trades memory for time: `session` and `entry` then need not make any of the pool again."""
        self._workload = workload
        self._seed = seed
        self._max_idle_s = max_idle_s
        self._timed_sessions: dict[int, _TimedSession] = {}
        self._gaps_s: list[float] = []
        lengths_s = []
        calls = 0
        prompt_tokens = 0
        output_tokens = 0
        max_calls = POOL_CALLS if workload.profile else RECORDED_POOL_CALLS
        for index in range(len(workload.recorded) or POOL_SESSIONS):
            session = workload.session(seed, index)
            gap_s = min(session.gap_s, max_idle_s) if with_gaps else 0.0
            self._gaps_s.append(gap_s)
            times = timeline(session, max_idle_s)
            lengths_s.append(gap_s + max(spans[-1].end_s for spans in times.values()))
            if keep_sessions:
                self._timed_sessions[index] = _TimedSession(session, times)
            steps = session.steps
            calls += len(steps)
            prompt_tokens += sum(step.prompt_tokens for step in steps)
            output_tokens += sum(step.output_tokens for step in steps)
            if calls > max_calls:
                break
        self._ends_s = list(accumulate(lengths_s))
        self.session_s = self._ends_s[-1] / len(lengths_s)
        self.calls_per_session = calls / len(lengths_s)
        self.prompt_tokens_per_call = prompt_tokens / calls
        self.output_tokens_per_call = output_tokens / calls
        self.duty_cycle = (calls * NOMINAL_TTFT_S + output_tokens * NOMINAL_TPOT_S) / self._ends_s[-1]

    def session(self, index: int) -> Session:
        """The workload's session of that number."""
        timed = self._timed_sessions.get(index)
        return timed.session if timed else self._workload.session(self._seed, index)

    def _timed_session(self, plan: int) -> _TimedSession:
        if plan not in self._timed_sessions:
            session = self._workload.session(self._seed, plan)
            self._timed_sessions[plan] = _TimedSession(session, timeline(session, self._max_idle_s))
        return self._timed_sessions[plan]

    def entry(self, user: int) -> Entry:
        """Users' moments follow the golden ratio, so that even a few of them cover the pool evenly."""
        first_share = key(self._seed, "steady") / 2**64
        moment_s = (first_share + user * _GOLDEN_RATIO) % 1 * self._ends_s[-1]
        plan = bisect.bisect(self._ends_s, moment_s)
        previous_end_s = self._ends_s[plan - 1] if plan else 0.0
        into_session_s = moment_s - previous_end_s - self._gaps_s[plan]
        if into_session_s < 0:
            return Entry(plan, {}, wait_s=-into_session_s)
        timed = self._timed_session(plan)
        agents = {}
        for agent in timed.session.agents:
            if resume := _resume(agent, timed.times, into_session_s):
                agents[agent.name] = resume
        return Entry(plan, agents if MAIN in agents else {})


@lru_cache(maxsize=24)
def shared_steady_state(workload: Workload, seed: int, max_idle_s: float, with_gaps: bool) -> SteadyState:
    """For a twin, whose plans and searches run one seed many times."""
    return SteadyState(workload, seed, max_idle_s, with_gaps, keep_sessions=workload.profile is not None)
