"""Anthropic Messages request bodies. Cache marks go where agents put them: after the system text, and at the end."""

from collections.abc import Sequence

import orjson

from loadgen.protocols.chat import PARAGRAPH, Dialect, fields
from loadgen.workload.text import Segment

PATH = "/messages"
LENGTH_FIELD = "max_tokens"
OPTIONAL_FIELDS: dict[str, object] = {"ignore_eos": True}
_MARK = b'","cache_control":{"type":"ephemeral"}}]'
_REPLY = b'"}]},{"role":"assistant","content":[{"type":"text","text":"'
_USER = b'{"role":"user","content":[{"type":"text","text":"'


def opening(system: Sequence[Segment], system_message: bool = True) -> list[Segment]:
    if not system_message:
        return [b'"messages":[' + _USER, *system, PARAGRAPH]
    return [b'"system":[{"type":"text","text":"', *system, _MARK + b',"messages":[' + _USER]


def user_turn(reply: Sequence[Segment], text: Sequence[Segment]) -> list[Segment]:
    return [_REPLY, *(reply or [b"."]), b'"}]},' + _USER, *text]


def tool_turn(
    reply: Sequence[Segment], function: dict[str, str], results: dict[str, Sequence[Segment]]
) -> list[Segment]:
    use = {"type": "tool_use", "name": function["name"], "input": orjson.loads(function["arguments"])}
    uses = b",".join(orjson.dumps(use | {"id": call_id}) for call_id in results)
    segments: list[Segment] = [_REPLY, *(reply or [b"."])]  # an empty text block is refused
    before = b'"},%b]},{"role":"user","content":[' % uses
    for call_id, text in results.items():
        segments += [before + b'{"type":"tool_result","tool_use_id":"%b","content":"' % call_id.encode(), *text]
        before = b'"},'
    return segments


def tools_field(tools: Sequence[bytes]) -> bytes:
    functions = [orjson.loads(tool)["function"] for tool in tools]
    listed = [
        {"name": f["name"], "description": f.get("description", ""), "input_schema": f.get("parameters", {})}
        for f in functions
    ]
    return b'"tools":%b,' % orjson.dumps(listed)


def body(dialect: Dialect, model: int, output_tokens: int, tools: bytes, messages: Sequence[Segment]) -> list[Segment]:
    choice = {"type": dialect.tool_choice} if tools and dialect.tool_choice else None
    return [fields(dialect, model, output_tokens, choice), tools, *messages, _MARK + b"}]}"]
