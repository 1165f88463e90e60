"""Proving that the session header changes where calls go, before an experiment spends time on it."""

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from loadgen.analysis.cache.hit_rate import STICKY
from loadgen.preflight.engine_observer import EngineObserver, Unproven
from loadgen.preflight.probe import probe_server
from loadgen.protocols.dialect import Dialect
from loadgen.protocols.outcome import Outcome
from loadgen.servers import advice

# Two replicas at random keep 18 of these 20 pairs of calls together once in 5,000 times.
SESSIONS = 4
CALLS = 6  # in each session
_LEAST_PAIRS = 0.75 * SESSIONS * (CALLS - 1)  # whose replicas must both be known
_COUNTER_LAG_S = 2.0
_POLL_S = 0.05

Route = list[str | None]  # the replica of each call of one session, where it is known
# Sends one call on a topic, with a session id or none, and says which replica served it.
Locator = Callable[[EngineObserver, Dialect, int, str | None], str | None]


@dataclass(frozen=True)
class _Routes:
    without_id: list[Route]
    with_id: list[Route]
    known_from: str  # to print

    @property
    def replicas(self) -> set[str]:
        return {replica for route in [*self.without_id, *self.with_id] for replica in route if replica}


def _output_counters(observer: EngineObserver) -> dict[str, float]:
    return {name: reading.values.get("output_tokens", 0.0) for name, reading in observer.engines().items()}


def _locate_by_counters(observer: EngineObserver, dialect: Dialect, topic: int, session_id: str | None) -> str | None:
    before = _output_counters(observer)
    if observer.call(dialect, topic, session_id).outcome != Outcome.OK:
        return None
    deadline = time.monotonic() + _COUNTER_LAG_S
    while True:
        after = _output_counters(observer)
        if moved := [name for name, tokens in after.items() if name in before and tokens > before[name]]:
            return moved[0] if len(moved) == 1 else None
        if time.monotonic() > deadline:
            return None
        time.sleep(_POLL_S)


def _locate_by_header(observer: EngineObserver, dialect: Dialect, topic: int, session_id: str | None) -> str | None:
    return observer.call(dialect, topic, session_id).replica


def _send_sessions(observer: EngineObserver, dialect: Dialect, locate: Locator, known_from: str) -> _Routes:
    def route(topic: int, session_id: str | None) -> Route:
        return [locate(observer, dialect, topic, session_id) for _ in range(CALLS)]

    without_id = [route(topic, None) for topic in range(SESSIONS)]
    with_id = [route(SESSIONS + topic, str(uuid.uuid4())) for topic in range(SESSIONS)]
    return _Routes(without_id, with_id, known_from)


def _trace_routes(observer: EngineObserver) -> _Routes:
    """By the replica header if that tells replicas apart, and else by which engine's counter moves."""
    dialect = probe_server(observer.prober).dialect
    if observer.prober.probes[-1].call.replica:
        routes = _send_sessions(observer, dialect, _locate_by_header, "the replica header")
        if len(routes.replicas) > 1:
            return routes
    if len(observer.engines()) > 1:
        return _send_sessions(observer, dialect, _locate_by_counters, "the counters")
    raise Unproven(
        "No two replicas could be told apart: the responses name one at most, and /metrics shows one engine "
        "at most. Give --metrics for each replica, or --replica-header."
    )


def _stayed_share(routes: list[Route]) -> float:
    """Of the calls, those that went to the same replica as the one before."""
    stayed = [first == second for route in routes for first, second in pairwise(route) if first and second]
    if len(stayed) < _LEAST_PAIRS:
        raise Unproven("The test calls failed, or other traffic moved the replicas' counters. Try a quieter moment.")
    return sum(stayed) / len(stayed)


def prove_affinity(observer: EngineObserver) -> str:
    """A sentence that gives the evidence. Raises Unproven unless calls stay on a replica only with a session id."""
    routes = _trace_routes(observer)
    without_id = _stayed_share(routes.without_id)
    with_id = _stayed_share(routes.with_id)
    evidence = (
        f"by {routes.known_from}, {with_id:.0%} of test calls stayed on their replica with a session id "
        f"and {without_id:.0%} without"
    )
    header = observer.prober.options.session_header
    if with_id < STICKY:
        raise Unproven(f"The gateway ignores {header}: {evidence}. {advice.ROUTE_BY_SESSION_HEADER}")
    if without_id >= STICKY:
        raise Unproven(
            f"The gateway pins every call anyway: {evidence}. If it does not read {header}, name its header with "
            f"--session-header ({advice.OTHER_SESSION_HEADERS}). Otherwise turn off its other pinning, by key or by "
            f"prefix ({advice.OTHER_PINNING})."
        )
    return f"The arms differ: {evidence}."
