"""From a response to the times and counts in its call's record."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from loadgen.protocols.api import Api, Json
from loadgen.protocols.headers import gateway_report, retry_after_s
from loadgen.protocols.reply import Reply, nested
from loadgen.protocols.timing import Hidden, StreamTraits, time_tokens
from loadgen.protocols.usage import Streamed, Usage, UsageFault, check_usage
from loadgen.servers.registry import ENGINES


@dataclass(frozen=True, slots=True)
class SentRequest:
    """What we know of a request and its server, to check the response against."""

    api: Api
    max_tokens: int | None = None
    with_tools: bool = False
    stream: StreamTraits = field(default_factory=StreamTraits)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The fields of a `store.call.Call` that come from its response, under the same names."""

    first_chunk_s: float | None
    ttft_s: float | None
    tpot_s: float | None
    hidden_tokens: Hidden | None
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    usage_fault: UsageFault | None
    finish_reason: str | None
    replica: str | None
    gateway_s: float | None
    gateway_retries: int | None
    retry_after_s: float | None
    engine_queue_s: float | None
    engine_prefill_s: float | None
    engine_decode_s: float | None

    def copy_to(self, call: object) -> None:
        for name, value in vars(self).items():
            setattr(call, name, value)


@dataclass(frozen=True, slots=True)
class _EngineTimes:
    queue_s: float | None = None
    prefill_s: float | None = None
    decode_s: float | None = None


_NO_ENGINE_TIMES = _EngineTimes()


def _seconds(timings: object, name: str | None) -> float | None:
    milliseconds = nested(timings, name) if name else None
    if isinstance(milliseconds, int | float) and math.isfinite(milliseconds):
        return milliseconds / 1000
    return None


def _engine_times(last_chunk: Json) -> _EngineTimes:
    for engine in ENGINES.values():
        fields = engine.timing_fields
        if fields is None:
            continue
        if timings := last_chunk.get(fields.parent):
            return _EngineTimes(
                queue_s=_seconds(timings, fields.queue),
                prefill_s=_seconds(timings, fields.prefill),
                decode_s=_seconds(timings, fields.decode),
            )
    return _NO_ENGINE_TIMES


def _checked_usage(reply: Reply, request: SentRequest) -> Usage:
    reported = Usage(reply.prompt_tokens, reply.cached_tokens, reply.output_tokens, reply.reasoning_tokens)
    above_limit = request.max_tokens is not None and (reported.output or 0) > request.max_tokens
    words = len(reply.text.split()) if above_limit else 0  # too slow to count for every call
    streamed = Streamed(len(reply.output_s), words, bool(reply.tool_calls))
    return check_usage(reported, streamed, request.max_tokens, request.api)


def measure_response(
    reply: Reply, headers: Mapping[str, str], replica_header: str, request: SentRequest
) -> Measurement:
    usage = _checked_usage(reply, request)
    times = time_tokens(reply, usage.output, request.stream, request.with_tools)
    gateway = gateway_report(headers)
    engine = _engine_times(reply.last_chunk)
    return Measurement(
        first_chunk_s=reply.first_chunk_s,
        ttft_s=times.ttft_s,
        tpot_s=times.tpot_s,
        hidden_tokens=times.hidden,
        prompt_tokens=usage.prompt,
        cached_tokens=usage.cached,
        output_tokens=usage.output,
        reasoning_tokens=usage.reasoning,
        usage_fault=usage.fault,
        finish_reason=reply.finish_reason,
        replica=headers.get(replica_header) or None,
        gateway_s=gateway.overhead_s,
        gateway_retries=gateway.retries,
        retry_after_s=retry_after_s(headers),
        engine_queue_s=engine.queue_s,
        engine_prefill_s=engine.prefill_s,
        engine_decode_s=engine.decode_s,
    )
