"""When a client tries again, as the OpenAI and Anthropic SDKs do."""

from random import Random

from loadgen.store.call import Call
from loadgen.workload.profile import Client

_MAX_RETRY_AFTER_S = 60.0  # the SDKs ignore a longer one
_UNANSWERED = ("connect_error", "timeout", "abandoned")


def backoff_s(client: Client, call: Call, rng: Random) -> float | None:
    """The pause before the next attempt, or None where there is to be none. A broken stream is not retried."""
    refused = call.status is not None and (call.status in (408, 409, 429) or call.status >= 500)
    unanswered = call.outcome in _UNANSWERED or (call.outcome == "connection_lost" and call.status is None)
    if call.attempt >= client.retries or not (refused or unanswered):
        return None
    if client.retry_after == "respect" and call.retry_after_s and 0 < call.retry_after_s <= _MAX_RETRY_AFTER_S:
        return call.retry_after_s
    return min(client.backoff * 2.0**call.attempt, client.max_backoff) * (1 - 0.25 * rng.random())
