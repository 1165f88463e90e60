"""What a response means: its outcome, and what a gateway's headers say happened."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import orjson

from loadgen.protocols.reply import Reply
from loadgen.protocols.timing import StreamTraits, time_tokens
from loadgen.protocols.too_long import says_too_long
from loadgen.protocols.usage import Streamed, Usage, checked

OK = "ok"
CANCELLED = "cancelled"
RESENT = "resent"  # the server closed an idle connection just as we sent; the call has a second line
SIMULATED_HEADER = "x-loadgen-simulated"

BODY_LIMIT_FIX = (
    "A proxy in front of the engine limits the size of a request's body. Raise that limit: client_max_body_size in "
    "nginx, proxy-body-size in its ingress, or max_request_size_mb in LiteLLM."
)
_KEY_LIMIT = re.compile(r"budget.{0,20}exceeded|exceeded.{0,20}budget|rate limit exceeded for \w+:", re.IGNORECASE)
_STATUSES = {"overloaded_error": 529, "rate_limit_error": 429, "rate_limit_exceeded": 429}  # named in a stream


def _message(error: Any) -> str:
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message") or error.get("detail")):
        error = inner
    return error if isinstance(error, str) else str(error)


def _refusal(status: int, message: str) -> str:
    if _KEY_LIMIT.search(message):
        return "key_limit"
    if status == 429:
        return "cooldown" if "cooldown" in message or "No deployments available" in message else "rate_limited"
    if says_too_long(message):
        return "context_length"
    if status == 413:
        return "body_too_large"
    if status in (401, 403):
        return "unauthorised"
    if status in (503, 529):
        return "overloaded"
    return "server_error" if status >= 500 else "rejected"


def refused(status: int, body: bytes) -> tuple[str, str]:
    """The outcome and the server's own message, for a status other than 200."""
    try:
        message = _message(orjson.loads(body))
    except orjson.JSONDecodeError:
        message = body[:2000].decode(errors="replace")
    return _refusal(status, message), f"HTTP {status}: {message}"


def streamed(reply: Reply, headers: dict[str, str]) -> tuple[str, str | None]:
    """The outcome of a response with status 200, and what went wrong if anything did."""
    if reply.error:
        code, message = reply.error.get("code") if isinstance(reply.error, dict) else None, _message(reply.error)
        named = _STATUSES.get(str(code or reply.error.get("type")), 500) if isinstance(reply.error, dict) else 500
        kind = _refusal(int(str(code)) if re.fullmatch(r"[45]\d\d", str(code)) else named, message)
        return "stream_error" if kind in ("server_error", "rejected") else kind, message
    if reply.malformed:
        return "bad_response", reply.malformed
    if reply.first_chunk_s is None and "event-stream" not in (kind := headers.get("content-type", "event-stream")):
        return "bad_response", f"the answer is {kind}, not an event stream"
    if reply.finish_reason is None:
        return "truncated", "the stream ended before a finish reason"
    if reply.finish_reason in ("abort", "error"):
        return "stream_error", f"the server ended the reply with '{reply.finish_reason}'"
    if headers.get("x-litellm-cache-key"):
        return "gateway_cache", "the gateway's response cache answered, not the engine"
    if _number(headers, "x-litellm-attempted-fallbacks"):
        return "fallback", "a fallback answered, not the model under test"
    if not reply.output_s and not reply.tokens("completion_tokens"):
        return "empty", "the reply has no output"
    return OK, None


def _number(headers: dict[str, str], name: str) -> float | None:
    try:
        return value if math.isfinite(value := float(headers[name])) else None
    except (KeyError, ValueError):
        return None


@dataclass(frozen=True, slots=True)
class Asked:
    """What we know of a request and its server, to check the response against."""

    max_tokens: int | None = None
    with_tools: bool = False
    api: str = "chat"
    stream: StreamTraits = field(default_factory=StreamTraits)


def _usage(reply: Reply, asked: Asked) -> Usage:
    told = Usage(
        prompt=reply.tokens("prompt_tokens"),
        cached=reply.tokens("prompt_tokens_details", "cached_tokens"),
        output=reply.tokens("completion_tokens"),
        reasoning=reply.tokens("completion_tokens_details", "reasoning_tokens"),
    )
    above_limit = asked.max_tokens is not None and (told.output or 0) > asked.max_tokens
    words = len(reply.text.split()) if above_limit else 0  # too slow to count for every call
    return checked(told, Streamed(len(reply.output_s), words, bool(reply.tool_calls)), asked.max_tokens, asked.api)


def observed(reply: Reply, headers: dict[str, str], replica_header: str, asked: Asked | None = None) -> dict[str, Any]:
    """The fields of a call's record that come from its response."""
    asked = asked or Asked()
    usage = _usage(reply, asked)
    times = time_tokens(reply, usage.output, asked.stream, asked.with_tools)
    overhead_ms = _number(headers, "x-litellm-overhead-duration-ms")
    retries = _number(headers, "x-litellm-attempted-retries")
    return {
        "first_chunk_s": reply.first_chunk_s,
        "ttft_s": times.ttft_s,
        "tpot_s": times.tpot_s,
        "hidden_tokens": times.hidden,
        "prompt_tokens": usage.prompt,
        "cached_tokens": usage.cached,
        "output_tokens": usage.output,
        "reasoning_tokens": usage.reasoning,
        "usage_fault": usage.fault,
        "finish_reason": reply.finish_reason,
        "replica": headers.get(replica_header) or None,
        "gateway_s": None if overhead_ms is None else overhead_ms / 1000,
        "retry_after_s": (_number(headers, "retry-after-ms") or 0) / 1000 or _number(headers, "retry-after"),
        "gateway_retries": None if retries is None else int(retries),
        **{f"engine_{name}": value for name, value in reply.engine.items()},
    }
