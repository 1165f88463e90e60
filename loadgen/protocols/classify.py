"""From a response to its outcome."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from loadgen.protocols.headers import gateway_report
from loadgen.protocols.outcome import Outcome
from loadgen.protocols.reply import Reply
from loadgen.servers.wordings import says_cooldown, says_key_limit, says_too_long

_STATUS_OF_ERROR_TYPE = {"overloaded_error": 529, "rate_limit_error": 429, "rate_limit_exceeded": 429}
_QUOTED_BYTES = 2000  # of a body that is not JSON


@dataclass(frozen=True, slots=True)
class CallResult:
    outcome: Outcome
    error: str | None = None  # what went wrong. It may quote the server, and so a key or the prompt


def _error_message(error: Any) -> str:
    """Servers and gateways wrap a message in several layers of JSON."""
    while isinstance(error, dict):
        inner = error.get("error") or error.get("message") or error.get("detail")
        if not inner:
            break
        error = inner
    return str(error)


def _refusal_outcome(status: int, message: str) -> Outcome:
    if says_key_limit(message):
        return Outcome.KEY_LIMIT
    if status == 429:
        return Outcome.COOLDOWN if says_cooldown(message) else Outcome.RATE_LIMITED
    if says_too_long(message):
        return Outcome.CONTEXT_LENGTH
    if status == 413:
        return Outcome.BODY_TOO_LARGE
    if status in (401, 403):
        return Outcome.UNAUTHORISED
    if status in (503, 529):
        return Outcome.OVERLOADED
    return Outcome.SERVER_ERROR if status >= 500 else Outcome.REJECTED


def classify_refusal(status: int, body: bytes) -> CallResult:
    """For a status other than 200."""
    try:
        message = _error_message(orjson.loads(body))
    except orjson.JSONDecodeError:
        message = body[:_QUOTED_BYTES].decode(errors="replace")
    return CallResult(_refusal_outcome(status, message), f"HTTP {status}: {message}")


def _implied_status(error: Any) -> int:
    """The status that an error in a stream would have had, if it had come before the stream."""
    if not isinstance(error, dict):
        return 500
    code = error.get("code")
    if re.fullmatch(r"[45]\d\d", str(code)):
        return int(str(code))
    return _STATUS_OF_ERROR_TYPE.get(str(code or error.get("type")), 500)


def _classify_stream_error(error: Any) -> CallResult:
    message = _error_message(error)
    outcome = _refusal_outcome(_implied_status(error), message)
    if outcome in (Outcome.SERVER_ERROR, Outcome.REJECTED):
        outcome = Outcome.STREAM_ERROR
    return CallResult(outcome, message)


def classify_reply(reply: Reply, headers: Mapping[str, str]) -> CallResult:
    """For status 200."""
    if reply.error:
        return _classify_stream_error(reply.error)
    if reply.malformed:
        return CallResult(Outcome.BAD_RESPONSE, reply.malformed)
    content_type = headers.get("content-type", "event-stream")
    if reply.first_chunk_s is None and "event-stream" not in content_type:
        return CallResult(Outcome.BAD_RESPONSE, f"the answer is {content_type}, not an event stream")
    if reply.finish_reason is None:
        return CallResult(Outcome.TRUNCATED, "the stream ended before a finish reason")
    if reply.finish_reason in ("abort", "error"):
        return CallResult(Outcome.STREAM_ERROR, f"the server ended the reply with '{reply.finish_reason}'")
    gateway = gateway_report(headers)
    if gateway.from_cache:
        return CallResult(Outcome.GATEWAY_CACHE, "the gateway's response cache answered, not the engine")
    if gateway.from_fallback:
        return CallResult(Outcome.FALLBACK, "a fallback answered, not the model under test")
    if not reply.output_s and not reply.output_tokens:
        return CallResult(Outcome.EMPTY, "the reply has no output")
    return CallResult(Outcome.OK)
