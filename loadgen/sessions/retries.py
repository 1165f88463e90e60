"""When a client tries again, as the OpenAI and Anthropic SDKs do. Each attempt has a record of its own."""

import math
from dataclasses import dataclass, replace
from http import HTTPStatus
from random import Random

from loadgen.protocols.outcome import RETRIED_BY_CLIENTS, Outcome
from loadgen.sessions.runtime import Dialogue, Runtime, SessionId
from loadgen.store.call import Call, CallPhase
from loadgen.workload.profile import Client
from loadgen.workload.session import key

_MAX_RETRY_AFTER_S = 60.0  # the SDKs ignore a longer one
_JITTER = 0.25  # the most that is taken off a pause at random, as a share of it
_RETRIED_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)  # and all 5xx


@dataclass(frozen=True, slots=True)
class Attempt:
    call: Call
    kept_reply_tokens: int  # those that go into the history


def _is_retryable(call: Call) -> bool:
    """A stream that broke after it had begun is not."""
    if call.outcome in RETRIED_BY_CLIENTS:
        return True
    if call.status is None:
        return call.outcome == Outcome.CONNECTION_LOST
    return call.status in _RETRIED_STATUSES or call.status >= HTTPStatus.INTERNAL_SERVER_ERROR


def backoff_s(client: Client, call: Call, rng: Random) -> float | None:
    """The pause before the next attempt, or None where there is to be none."""
    if call.attempt >= client.retries or not _is_retryable(call):
        return None
    if client.retry_after == "respect" and call.retry_after_s and 0 < call.retry_after_s <= _MAX_RETRY_AFTER_S:
        return call.retry_after_s
    return min(client.backoff * 2.0**call.attempt, client.max_backoff) * (1 - _JITTER * rng.random())


def _mark_retried(call: Call) -> None:
    """Only the last attempt ends a turn. This is in time, since a record is passed on only once its agent waits."""
    call.retried = True
    call.ends_turn = False
    call.last = False


def _wait_for_retry(runtime: Runtime, due_s: float) -> None:
    runtime.awaiting_retry += 1
    try:
        runtime.sleep_until(due_s)
    finally:
        runtime.awaiting_retry -= 1


def send_with_retries(
    runtime: Runtime, client: Client, dialogue: Dialogue, first: Call, session_id: SessionId
) -> Attempt:
    """Gives the last attempt."""
    tokens = (first.planned_prompt_tokens or 0) + (first.planned_output_tokens or 0)
    if first.phase == CallPhase.PRIME or not (client.retries or client.abandon_after):
        runtime.spend(tokens)
        return Attempt(first, dialogue.send(first, session_id, math.inf))
    rng = Random(key(runtime.job.seed, first.session, first.agent, first.call))
    unsent = replace(first)
    call = first
    while True:
        runtime.spend(tokens)
        abandon_after_s = client.abandon_after.draw(rng) if client.abandon_after else math.inf
        kept_reply_tokens = dialogue.send(call, session_id, abandon_after_s)
        pause_s = backoff_s(client, call, rng)
        if pause_s is None:
            return Attempt(call, kept_reply_tokens)
        _mark_retried(call)
        due_s = call.start_s + call.duration_s + pause_s
        _wait_for_retry(runtime, due_s)
        call = replace(
            unsent,
            attempt=call.attempt + 1,
            retry_s=due_s - first.start_s,
            due_s=due_s,
            start_s=due_s,
            starts_turn=False,
            joins=[],
            wait_s=pause_s,
            wait_cut_s=0.0,
        )
