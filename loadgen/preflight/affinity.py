"""Proving that the session header changes where calls go, before an experiment spends time on it."""

import time
import uuid
from itertools import pairwise
from pathlib import Path

from loadgen.analysis.cache.hit_rate import STICKY
from loadgen.config.settings import Settings
from loadgen.preflight.engine_observer import EngineObserver, Unproven, engines
from loadgen.preflight.probe import find_dialect
from loadgen.protocols.chat import Dialect
from loadgen.protocols.outcome import OK

SESSIONS, CALLS = 4, 6  # two replicas at random keep 18 of these 20 pairs together once in 5,000 times
_COUNTER_LAG_S = 2.0


def _counts(witness: EngineObserver) -> dict[str, float]:
    readings = engines(witness.prober.settings, witness.target)
    return {name: reading.values.get("output_tokens", 0.0) for name, reading in readings.items()}


def _by_counters(witness: EngineObserver, dialect: Dialect, topic: int, session_id: str | None) -> str | None:
    before = _counts(witness)
    if witness.call(dialect, topic, session_id).outcome != OK:
        return None
    deadline = time.monotonic() + _COUNTER_LAG_S
    while not (moved := [name for name, count in _counts(witness).items() if count > before.get(name, count)]):
        if time.monotonic() > deadline:
            return None
        time.sleep(0.05)
    return moved[0] if len(moved) == 1 else None


def _by_header(witness: EngineObserver, dialect: Dialect, topic: int, session_id: str | None) -> str | None:
    return witness.call(dialect, topic, session_id).replica


def _routes(witness: EngineObserver, dialect: Dialect, counters: bool) -> list[list[list[str | None]]]:
    """For affinity off and then on: the replica of each call of each session."""
    where = _by_counters if counters else _by_header
    ids = [None] * SESSIONS + [str(uuid.uuid4()) for _ in range(SESSIONS)]
    sessions = [
        [where(witness, dialect, topic, session_id) for _ in range(CALLS)] for topic, session_id in enumerate(ids)
    ]
    return [sessions[:SESSIONS], sessions[SESSIONS:]]


def _stayed(sessions: list[list[str | None]]) -> float | None:
    pairs = [a == b for session in sessions for a, b in pairwise(session) if a and b]
    return sum(pairs) / len(pairs) if len(pairs) >= SESSIONS * (CALLS - 1) * 0.75 else None


def prove_affinity(settings: Settings, url: str, folder: Path) -> str:
    """A sentence that gives the evidence."""
    with EngineObserver(settings, url, folder) as witness:
        dialect, _ = find_dialect(witness.prober)
        routes = _routes(witness, dialect, counters=False) if witness.prober.sent[-1][0].replica else []
        names = {name for arm in routes for session in arm for name in session if name}
        if counters := len(names) < 2 and len(_counts(witness)) > 1:
            routes = _routes(witness, dialect, counters=True)
        elif len(names) < 2:
            raise Unproven(
                "No two replicas could be told apart: the responses name one at most, and /metrics shows one engine "
                "at most. Give --metrics for each replica, or --replica-header."
            )
    off, on = map(_stayed, routes)
    if off is None or on is None:
        raise Unproven("The test calls failed, or other traffic moved the replicas' counters. Try a quieter moment.")
    source = "the counters" if counters else "the replica header"
    seen = f"by {source}, {on:.0%} of test calls stayed on their replica with a session id and {off:.0%} without"
    if on < STICKY:
        raise Unproven(
            f"The gateway ignores {settings.session_header}: {seen}. In LiteLLM, set router_settings."
            'optional_pre_call_checks: ["session_affinity"]. For vllm-router, use --policy consistent_hash, '
            "and give us --session-header x-session-id."
        )
    if off >= STICKY:
        raise Unproven(
            f"The gateway pins every call anyway: {seen}. If it does not read {settings.session_header}, name its "
            "header with --session-header (vllm-router: x-session-id). Otherwise turn off its other pinning, by key "
            "or by prefix (LiteLLM's deployment_affinity, vllm-router's cache_aware)."
        )
    return f"The arms differ: {seen}."
