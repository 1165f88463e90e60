"""Which user runs which sessions, and when it starts. Each worker takes its own share, with no overlap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from random import Random

from loadgen.drive.connection import Connection
from loadgen.drive.context import WorkerContext
from loadgen.drive.session_runner import MIN_STAGGER_S, SessionRunner
from loadgen.workload.session import key
from loadgen.workload.steady import Entry, Resume, SteadyState


@dataclass
class Assignment:
    """The work of one Locust user."""

    connection: Connection
    session_indexes: Iterator[int]  # in the workload: the sessions to run whole, one after another
    start_s: float = 0.0  # from the start of the load
    under_way: SessionRunner | None = None  # a session that is joined midway, and finished first


def _join_midway(context: WorkerContext, number: int, entry: Entry, later_sessions: Iterator[int]) -> Assignment:
    connection = context.new_connection()
    runner = SessionRunner(context, f"j{number}", entry.plan, connection, entry)
    return Assignment(connection, later_sessions, entry.wait_s, runner)


def _share_of_trace(context: WorkerContext, worker: int) -> range:
    return range(worker, len(context.workload.recorded), context.job.workers)


def _replay_under_way(context: WorkerContext, worker: int) -> list[Assignment]:
    """The sessions of a replay that began before its range. Each agent that had begun has one earlier call."""
    assignments = []
    for index in _share_of_trace(context, worker):
        session = context.workload.recorded[index]
        if session.start_s >= 0:
            break
        resumes = {}
        for agent in session.agents:
            first_prompt = agent.steps[0].blocks
            if first_prompt and first_prompt.at_s < 0:
                resumes[agent.name] = Resume(call=1, idle_s=0.0, busy_share=0.0)
        assignments.append(_join_midway(context, index, Entry(index, resumes), iter(())))
    return assignments


def _cold_start(context: WorkerContext, worker: int, sessions: int, users: int) -> list[Assignment]:
    """For --sessions: each starts from its first call, and goes to whichever of the worker's users is free."""
    workers = context.job.workers
    shared_queue = (index for index in range(sessions) if index % users % workers == worker)
    return [
        Assignment(context.new_connection(), shared_queue, start_s=MIN_STAGGER_S * user / users)
        for user in range(worker, users, workers)
    ]


def _steady_state(context: WorkerContext, worker: int) -> list[Assignment]:
    """Each user is where it would be if the load had been going for a long time."""
    job = context.job
    steady = SteadyState(context.workload, job.seed, job.idle_cap_s, with_gaps=not job.rate)
    users = job.users or round((job.rate or 0) * steady.session_s)  # for a rate, by Little's law
    assignments = []
    for user in range(worker, users, job.workers):
        later_sessions = count(user, job.users) if job.users else iter(())
        assignments.append(_join_midway(context, user, steady.entry(user), later_sessions))
    return assignments


def initial_users(context: WorkerContext, worker: int) -> list[Assignment]:
    """The users who are there from the start. `worker` counts from 0."""
    job = context.job
    if job.speed:
        return _replay_under_way(context, worker)
    if job.sessions:
        return _cold_start(context, worker, job.sessions, job.users or 0)
    return _steady_state(context, worker)


def _trace_arrivals(context: WorkerContext, worker: int) -> Iterator[Assignment]:
    for index in _share_of_trace(context, worker):
        start_s = context.workload.recorded[index].start_s
        if start_s >= 0:
            yield Assignment(context.new_connection(), iter([index]), start_s)


def _poisson_arrivals(context: WorkerContext, worker: int, rate: float) -> Iterator[Assignment]:
    """Every worker draws the whole stream, so that the times do not depend on how many workers there are."""
    job = context.job
    rng = Random(key(job.seed, "arrivals"))
    start_s = 0.0
    for index in islice(count(), job.sessions):
        if index % job.workers == worker:
            yield Assignment(context.new_connection(), iter([index]), start_s)
        start_s -= math.log(1 - rng.random()) / rate


def arriving_users(context: WorkerContext, worker: int) -> Iterator[Assignment]:
    """Users who come later, and run one session each: on a trace's clock, or at --rate."""
    if context.job.speed:
        yield from _trace_arrivals(context, worker)
    if context.job.rate:
        yield from _poisson_arrivals(context, worker, context.job.rate)
