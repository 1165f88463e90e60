"""Sending a worker's priming calls."""

import time

from gevent.pool import Pool

from loadgen.drive.watched import OnCrash, watched
from loadgen.sessions.priming import CALLS_AT_ONCE, PrimingCall, in_priming_order

_STRAGGLER_FACTOR = 10  # times the slowest priming call that did finish


def priming_pool(workers: int) -> Pool:
    """One worker's share of the calls at once."""
    return Pool(max(1, CALLS_AT_ONCE // workers))


def prime(calls: list[PrimingCall], pool: Pool, drain_s: float, on_crash: OnCrash) -> None:
    durations_s: list[float] = []

    def send_and_time(call: PrimingCall) -> None:
        began_at = time.monotonic()
        call.send()
        durations_s.append(time.monotonic() - began_at)

    for call in in_priming_order(calls):
        watched(pool.spawn(send_and_time, call), on_crash)
    last_sent_at = time.monotonic()
    while not pool.join(timeout=0.1):
        if not durations_s:
            continue
        patience_s = max(drain_s, 1, _STRAGGLER_FACTOR * max(durations_s))
        if time.monotonic() > last_sent_at + patience_s:
            pool.kill()  # a straggler's session starts cold, rather than hold up the rest
