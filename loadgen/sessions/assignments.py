"""Which user runs which sessions, and when it starts. Each worker takes its own share, with no overlap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from random import Random

from loadgen.sessions.priming import PrimingCall
from loadgen.sessions.runner import MIN_STAGGER_S, SessionRunner
from loadgen.sessions.runtime import Runtime, UserClient
from loadgen.workload.session import MAIN, key
from loadgen.workload.steady import Entry, Resume


@dataclass
class Assignment:
    """The work of one user."""

    client: UserClient
    session_indexes: Iterator[int]  # in the workload: the sessions to run whole, one after another
    start_s: float = 0.0  # from the start of the load
    under_way: SessionRunner | None = None  # a session that is joined midway, and finished first

    def run(self, runtime: Runtime) -> None:
        """Until its sessions run out. It never returns if the window closes first."""
        free_s = runtime.load_start_s + self.start_s
        needs_rest = False
        try:
            if self.under_way:
                free_s = self.under_way.run(free_s)
                self.under_way = None
                needs_rest = True
            # Users may share their sessions, so each takes its next only when it is free.
            runtime.wait_until(free_s)
            for index in self.session_indexes:
                free_s = SessionRunner(runtime, f"s{index}", index, self.client).run(free_s, needs_rest)
                needs_rest = True
                runtime.wait_until(free_s)
        finally:
            self.client.hang_up(MAIN)

    def priming_calls(self) -> list[PrimingCall]:
        return self.under_way.priming_calls() if self.under_way else []


def _join_midway(runtime: Runtime, number: int, entry: Entry, later_sessions: Iterator[int]) -> Assignment:
    client = runtime.new_client()
    runner = SessionRunner(runtime, f"j{number}", entry.plan, client, entry)
    return Assignment(client, later_sessions, entry.wait_s, runner)


def _share_of_trace(runtime: Runtime, worker: int) -> range:
    return range(worker, len(runtime.workload.recorded), runtime.job.workers)


def _replay_under_way(runtime: Runtime, worker: int) -> list[Assignment]:
    """The sessions of a replay that began before its range. Each agent that had begun has one earlier call."""
    assignments = []
    for index in _share_of_trace(runtime, worker):
        session = runtime.workload.recorded[index]
        if session.start_s >= 0:
            break
        resumes = {}
        for agent in session.agents:
            first_prompt = agent.steps[0].blocks
            if first_prompt and first_prompt.at_s < 0:
                resumes[agent.name] = Resume(call=1, idle_s=0.0, busy_share=0.0)
        assignments.append(_join_midway(runtime, index, Entry(index, resumes), iter(())))
    return assignments


def _cold_start(runtime: Runtime, worker: int, sessions: int, users: int) -> list[Assignment]:
    """For --sessions: each starts from its first call, and goes to whichever of the worker's users is free."""
    workers = runtime.job.workers
    shared_queue = (index for index in range(sessions) if index % users % workers == worker)
    return [
        Assignment(runtime.new_client(), shared_queue, start_s=MIN_STAGGER_S * user / users)
        for user in range(worker, users, workers)
    ]


def _steady_state(runtime: Runtime, worker: int) -> list[Assignment]:
    """Each user is where it would be if the load had been going for a long time."""
    job = runtime.job
    steady = runtime.steady_state()
    users = job.users or round((job.rate or 0) * steady.session_s)  # for a rate, by Little's law
    assignments = []
    for user in range(worker, users, job.workers):
        later_sessions = count(user, job.users) if job.users else iter(())
        assignments.append(_join_midway(runtime, user, steady.entry(user), later_sessions))
    return assignments


def initial_users(runtime: Runtime, worker: int) -> list[Assignment]:
    """The users who are there from the start. `worker` counts from 0."""
    job = runtime.job
    if job.speed:
        return _replay_under_way(runtime, worker)
    if job.sessions:
        return _cold_start(runtime, worker, job.sessions, job.users or 0)
    return _steady_state(runtime, worker)


def _trace_arrivals(runtime: Runtime, worker: int) -> Iterator[Assignment]:
    for index in _share_of_trace(runtime, worker):
        start_s = runtime.workload.recorded[index].start_s
        if start_s >= 0:
            yield Assignment(runtime.new_client(), iter([index]), start_s)


def _poisson_arrivals(runtime: Runtime, worker: int, rate: float) -> Iterator[Assignment]:
    """Every worker draws the whole stream, so that the times do not depend on how many workers there are."""
    job = runtime.job
    rng = Random(key(job.seed, "arrivals"))
    start_s = 0.0
    for index in islice(count(), job.sessions):
        if index % job.workers == worker:
            yield Assignment(runtime.new_client(), iter([index]), start_s)
        start_s -= math.log(1 - rng.random()) / rate


def arriving_users(runtime: Runtime, worker: int) -> Iterator[Assignment]:
    """Users who come later, and run one session each: on a trace's clock, or at --rate."""
    if runtime.job.speed:
        yield from _trace_arrivals(runtime, worker)
    if runtime.job.rate:
        yield from _poisson_arrivals(runtime, worker, runtime.job.rate)
