"""Checking a response's usage against what was asked for and what was streamed."""

from dataclasses import dataclass, replace
from enum import StrEnum

from loadgen.protocols.api import Api
from loadgen.servers.registry import ENGINES

# A response does not say which engine wrote it, so each is allowed as much as any.
_OVERSHOOT_TOKENS = max(engine.output_overshoot_tokens for engine in ENGINES.values())


class UsageFault(StrEnum):
    """Why a count cannot be true."""

    OUTPUT_ABOVE_LIMIT = "output_above_limit"
    OUTPUT_BELOW_STREAMED = "output_below_streamed"
    NO_PROMPT = "no_prompt"
    CACHED_ABOVE_PROMPT = "cached_above_prompt"
    PROMPT_TOO_LONG = "prompt_too_long"
    SEVERAL = "several"  # of the prompt, and of the output too


@dataclass(frozen=True, slots=True)
class Usage:
    """A response's token counts. Each is None where the server gave none, or gave one that cannot be true."""

    prompt: int | None
    cached: int | None
    output: int | None
    reasoning: int | None
    fault: UsageFault | None = None


@dataclass(frozen=True, slots=True)
class Streamed:
    """What the client received, which sets a lower bound on the true number of output tokens."""

    chunks: int
    words: int = 0
    tool_calls: bool = False  # a parser may cut their arguments into more chunks than tokens


def _output_fault(usage: Usage, streamed: Streamed, max_tokens: int | None, api: Api) -> UsageFault | None:
    if usage.output is None:
        return None
    too_many_chunks = streamed.chunks > 1.5 * usage.output + 2 and not streamed.tool_calls
    if too_many_chunks or (streamed.chunks and not usage.output):
        return UsageFault.OUTPUT_BELOW_STREAMED
    if max_tokens is None:
        return None
    limit = max(max_tokens, api.least_output_limit) + _OVERSHOOT_TOKENS
    # A count above max_tokens is believable if the stream itself ran past the limit.
    ignores_limit = max(streamed.chunks, streamed.words) > limit
    # Some servers leave reasoning out of the limit.
    above_limit = usage.output - (usage.reasoning or 0) > limit
    return UsageFault.OUTPUT_ABOVE_LIMIT if above_limit and not ignores_limit else None


def check_usage(usage: Usage, streamed: Streamed, max_tokens: int | None, api: Api) -> Usage:
    """The usage with each impossible count set to None, and `fault` saying why."""
    if usage.prompt == 0:
        usage = replace(usage, prompt=None, cached=None, fault=UsageFault.NO_PROMPT)
    elif usage.prompt and (usage.cached or 0) > usage.prompt:
        usage = replace(usage, cached=None, fault=UsageFault.CACHED_ABOVE_PROMPT)
    if fault := _output_fault(usage, streamed, max_tokens, api):
        usage = replace(usage, output=None, reasoning=None, fault=UsageFault.SEVERAL if usage.fault else fault)
    return usage
