"""The simulator's chat template and tokenizer: a token starts at each space and at some punctuation."""

import os
from functools import cache
from random import Random
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from loadgen.workload.text import WORDS

_STARTS_TOKEN = np.zeros(256, bool)  # by the value of a byte
_STARTS_TOKEN[list(b' \n<{[:,"_')] = True
_ROLES = ("system", "developer", "user", "assistant", "tool")


def _content(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def check_history(messages: Any) -> None:
    """Refuse what a strict server would: every tool call answered at once, and no answer without its call."""
    if not isinstance(messages, list) or not messages:
        raise ValueError("messages must be a list with at least one message")
    unanswered: set[str] = set()
    for message in messages:
        if message["role"] not in _ROLES:
            raise ValueError("a message has an unknown role")
        if message["role"] == "tool":
            if message.get("tool_call_id") not in unanswered:
                raise ValueError("a tool message answers no tool call")
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            break
        else:
            unanswered = {call["id"] for call in message.get("tool_calls") or ()}
    if unanswered:
        raise ValueError("a tool call has no answer")


def _render_message(message: dict[str, Any], opening: str) -> bytes:
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    tool_calls = "".join(f"<call> {function['name']} {function['arguments']}" for function in functions)
    return f"<{message['role']}>{opening}{_content(message)}{tool_calls}<end>".encode()


def render(body: dict[str, Any], tools_first: bool, drops_reasoning: bool = False) -> bytes:
    """With `drops_reasoning`, as in Qwen3's template, only replies since the last user message open with <think>."""
    messages = body["messages"]
    think = "<think>" if drops_reasoning else ""
    last_user = max((place for place, message in enumerate(messages) if message["role"] == "user"), default=0)
    parts = []
    for place, message in enumerate(messages):
        keeps_reasoning = message["role"] == "assistant" and place > last_user
        parts.append(_render_message(message, think if keeps_reasoning else ""))
    if tools := body.get("tools"):
        parts.insert(0 if tools_first else 1, b"<tools>" + orjson.dumps([tool["function"] for tool in tools]))
    return b"".join([*parts, f"<assistant>{think}".encode()])


def token_starts(text: bytes) -> NDArray[np.intp]:
    """The offset of each token."""
    return np.flatnonzero(_STARTS_TOKEN.take(np.frombuffer(text, np.uint8)))


def reply(prompt: bytes, tokens: int) -> list[str]:
    """One fleet gives one prompt the same words, and another fleet others."""
    rng = Random(hash((prompt[-256:], os.getpid())))
    return [" " + word for word in rng.choices(WORDS, k=tokens)]


@cache
def _weights(size: int) -> NDArray[np.uint64]:
    return np.random.default_rng(0).integers(1, 1 << 63, size, np.uint64)  # a longer draw starts with the shorter


def block_hashes(text: bytes, starts: NDArray[np.intp], block_tokens: int) -> list[int]:
    """For each whole block, a hash of all the text up to its end."""
    edges = np.append(starts, len(text))[::block_tokens]
    if len(edges) < 2:
        return []
    size = int(edges[-1])
    weighted = np.frombuffer(text, np.uint8, size) * _weights(1 << size.bit_length())[:size]
    hashes: list[int] = np.add.reduceat(weighted, edges[:-1]).cumsum().tolist()
    return hashes
