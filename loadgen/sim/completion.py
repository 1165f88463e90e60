"""One call on the simulated fleet: from a request body to the work that it asks of an engine."""

import re
from dataclasses import dataclass
from random import Random
from typing import Any

import orjson

from loadgen.sim import tokens, translate
from loadgen.twin.engine import Request
from loadgen.twin.settings import SimSettings
from loadgen.workload.catalogue import scripted_call

NATURAL_TOKENS = 48  # where a reply stops by itself


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Completion:
    request: Request
    words: list[str]
    finish_reason: str
    model: str
    stream: bool
    with_usage: bool
    with_cached: bool
    tool: str | None  # the words are then its arguments
    reasoning: int  # the leading words that are reasoning
    visible: int  # the leading words that the tool parser lets through
    with_token_ids: bool
    with_logprobs: bool
    drops_empty_chunks: bool


def _reply(body: dict[str, Any], prompt: bytes, limit: int, settings: SimSettings) -> tuple[list[str], str, str | None]:
    """Its tokens, its finish reason, and the tool that it calls."""
    forced = limit if body.get("ignore_eos") else int(body.get("min_tokens") or 0)
    free = not forced and body.get("tool_choice") != "none" and body["messages"][-1]["role"] == "user"
    if free and settings.calls_tools and body.get("tools"):
        call = scripted_call(orjson.dumps(body["tools"][0]))
        pieces = re.findall(r".{1,4}", call["arguments"])
        return pieces[:limit], "tool_calls" if len(pieces) <= limit else "length", call["name"]
    length = max(1, round(settings.reply_share * min(limit, max(NATURAL_TOKENS, forced))))
    return tokens.reply(prompt, length), "length" if length == limit else "stop", None


def _visible(body: dict[str, Any], words: list[str], settings: SimSettings) -> int:
    """Under `tool_choice: none`, vLLM's newer parsers still parse a tool call, and then send none of it."""
    suppresses = settings.tool_call_share and body.get("tools") and body.get("tool_choice") == "none"
    if suppresses and Random("".join(words)).random() < settings.tool_call_share:
        return int(settings.tool_call_after * len(words))
    return len(words)


def _prepare(body: dict[str, Any], settings: SimSettings, now_s: float) -> Completion:
    if body.get("model") != settings.model:
        raise Refusal(404, f"The model `{body.get('model')}` does not exist.")
    tokens.check_history(body.get("messages"))
    prompt = tokens.render(body, settings.tools_first, settings.drops_reasoning)
    prompt_tokens = len(tokens.token_starts(prompt))
    limit = int(body.get("max_completion_tokens") or body.get("max_tokens") or max(1, settings.window - prompt_tokens))
    if limit < 1:
        raise ValueError("max_tokens must be at least 1")
    if prompt_tokens + limit > settings.window:
        asked = f"{prompt_tokens} in the messages and {limit} to generate"
        raise Refusal(400, f"This model's maximum context length is {settings.window} tokens; you asked for {asked}.")
    words, reason, tool = _reply(body, prompt, limit, settings)
    text = prompt + "".join(words).encode()
    hashes = tokens.block_hashes(text, tokens.token_starts(text), settings.block_tokens)
    with_usage = bool((body.get("stream_options") or {}).get("include_usage"))
    # A tool call's pieces need not be our tokens, and may fill a block more.
    hashes += [hash((text, n)) for n in range(len(hashes), (prompt_tokens + len(words)) // settings.block_tokens)]
    return Completion(
        Request(prompt_tokens, len(words), hashes, now_s),
        words,
        reason,
        settings.model,
        stream=bool(body.get("stream")),
        with_usage=with_usage,
        with_cached=settings.report_cached,
        tool=tool,
        reasoning=0 if tool else round(settings.reasoning_share * len(words)),
        visible=_visible(body, words, settings),
        with_token_ids=bool(body.get("return_token_ids")),
        with_logprobs=bool(body.get("logprobs")),
        drops_empty_chunks=settings.drops_empty_chunks,
    )


def prepare(body: bytes, settings: SimSettings, now_s: float, api: str = "chat") -> Completion:
    try:
        return _prepare(translate.as_chat(api, orjson.loads(body)), settings, now_s)
    except ValueError as error:
        raise Refusal(400, str(error)) from error
    except (KeyError, TypeError, AttributeError) as error:
        raise Refusal(400, f"The body is not a request of the {api} API.") from error
