"""Chat Completions request bodies, as lists of byte segments that are each serialised once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from loadgen.workload.text import Segment

PATH = "/chat/completions"
LENGTH_FIELD = "max_tokens"
PARAGRAPH = rb"\n\n"  # within a JSON string
OPTIONAL_FIELDS: dict[str, object] = {"stream_options": {"include_usage": True}, "ignore_eos": True}
LENGTH_FIELDS = ("max_tokens", "max_completion_tokens", "min_tokens")


@dataclass(frozen=True)
class Dialect:
    """What one server accepts, as the probe found."""

    models: list[str]
    length_fields: list[str] = field(default_factory=lambda: ["max_tokens"])
    fields: dict[str, Any] = field(default_factory=dict)  # sent with every call
    tool_choice: str | None = None
    api: str = "chat"
    system_message: bool = True  # else the system text opens the first user message


def escape(text: str) -> bytes:
    return orjson.dumps(text.encode(errors="replace").decode())[1:-1]


def opening(system: Sequence[Segment], system_message: bool = True) -> list[Segment]:
    """The system message, and the start of the first user message."""
    if not system_message:
        return [b'"messages":[{"role":"user","content":"', *system, PARAGRAPH]
    return [b'"messages":[{"role":"system","content":"', *system, b'"},{"role":"user","content":"']


def user_turn(reply: Sequence[Segment], text: Sequence[Segment]) -> list[Segment]:
    """Like every part of a history, this leaves its last message open for the next part or the ending to close."""
    return [b'"},{"role":"assistant","content":"', *reply, b'"},{"role":"user","content":"', *text]


def tool_turn(
    reply: Sequence[Segment], function: dict[str, str], results: dict[str, Sequence[Segment]]
) -> list[Segment]:
    """A reply that calls `function` once for each id in `results`, and the answers."""
    calls = orjson.dumps([{"id": call_id, "type": "function", "function": function} for call_id in results])
    segments: list[Segment] = [b'"},{"role":"assistant","tool_calls":%b,"content":"' % calls, *reply]
    for call_id, text in results.items():
        segments += [b'"},{"role":"tool","tool_call_id":"%b","content":"' % call_id.encode(), *text]
    return segments


def tools_field(tools: Sequence[bytes]) -> bytes:
    return b'"tools":[%b],' % b",".join(tools)


def fields(dialect: Dialect, model: int, output_tokens: int, tool_choice: object) -> bytes:
    """How a body opens, in every API."""
    given = {
        "model": dialect.models[model % len(dialect.models)],
        "stream": True,
        **dict.fromkeys(dialect.length_fields, output_tokens),
        **({"tool_choice": tool_choice} if tool_choice else {}),
        **dialect.fields,
    }
    return orjson.dumps(given)[:-1] + b","


def body(dialect: Dialect, model: int, output_tokens: int, tools: bytes, messages: Sequence[Segment]) -> list[Segment]:
    return [fields(dialect, model, output_tokens, dialect.tool_choice if tools else None), tools, *messages, b'"}]}']
