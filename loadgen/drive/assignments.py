"""Who plays which sessions, and when they start. Each worker takes its own share, with no overlap."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, takewhile
from random import Random

from loadgen.drive.connection import Connection
from loadgen.drive.context import WorkerContext
from loadgen.drive.session_runner import MIN_STAGGER_S, SessionRunner
from loadgen.workload.session import Session, key
from loadgen.workload.steady import Entry, Resume, SteadyState


@dataclass
class Assignment:
    """The work of one Locust user."""

    connection: Connection
    plans: Iterator[int]  # sessions to play whole, one after another
    start_s: float = 0.0  # from the start of the load
    joined: SessionRunner | None = None  # a session to finish first


def _join(stage: WorkerContext, steady: SteadyState, user: int, plans: Iterator[int]) -> Assignment:
    entry, connection = steady.entry(user), Connection(stage.caller.endpoint)
    return Assignment(connection, plans, entry.wait_s, SessionRunner(stage, f"j{user}", entry.plan, connection, entry))


def _recorded(stage: WorkerContext, worker: int) -> Iterator[tuple[int, Session]]:
    sessions = stage.workload.recorded
    return ((plan, sessions[plan]) for plan in range(worker, len(sessions), stage.job.workers))


def _under_way(stage: WorkerContext, worker: int) -> list[Assignment]:
    """The sessions of a replay that began before its range. Each agent that had begun has one earlier call."""
    seats = []
    for plan, session in takewhile(lambda pair: pair[1].start_s < 0, _recorded(stage, worker)):
        begun = [agent for agent in session.agents if (blocks := agent.steps[0].blocks) and blocks.at_s < 0]
        entry, connection = (
            Entry(plan, {agent.name: Resume(1, 0.0, 0.0) for agent in begun}),
            Connection(stage.caller.endpoint),
        )
        seats.append(Assignment(connection, iter(()), joined=SessionRunner(stage, f"j{plan}", plan, connection, entry)))
    return seats


def opening_seats(stage: WorkerContext, worker: int) -> list[Assignment]:
    """The users who are there from the start."""
    job = stage.job
    if job.speed:
        return _under_way(stage, worker)
    if job.sessions:  # each from its first call, to whichever user is free
        users = range(worker, job.users or 0, job.workers)
        plans = (plan for plan in range(job.sessions) if plan % (job.users or 1) % job.workers == worker)
        return [Assignment(Connection(stage.caller.endpoint), plans, MIN_STAGGER_S * u / users.stop) for u in users]
    steady = SteadyState(stage.workload, job.seed, job.idle_cap_s, with_gaps=not job.rate)
    if job.users:
        return [_join(stage, steady, user, count(user, job.users)) for user in range(worker, job.users, job.workers)]
    under_way = round((job.rate or 0) * steady.session_s)  # Little's law
    return [_join(stage, steady, user, iter(())) for user in range(worker, under_way, job.workers)]


def arrivals(stage: WorkerContext, worker: int) -> Iterator[Assignment]:
    """Users who play one session each: on a trace's clock, or with --rate as a Poisson stream."""
    for plan, session in _recorded(stage, worker) if stage.job.speed else ():
        if session.start_s >= 0:
            yield Assignment(Connection(stage.caller.endpoint), iter([plan]), session.start_s)
    job, rng, at_s = stage.job, Random(key(stage.job.seed, "arrivals")), 0.0
    for plan in islice(count(), job.sessions) if job.rate else ():
        if plan % job.workers == worker:
            yield Assignment(Connection(stage.caller.endpoint), iter([plan]), at_s)
        at_s -= math.log(1 - rng.random()) / (job.rate or 1)
