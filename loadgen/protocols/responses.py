"""OpenAI Responses request bodies. Each carries its whole history and stores nothing, as coding agents' do."""

from collections.abc import Sequence

import orjson

from loadgen.protocols.chat import PARAGRAPH, Dialect, fields
from loadgen.workload.text import Segment

PATH = "/responses"
LENGTH_FIELD = "max_output_tokens"
OPTIONAL_FIELDS: dict[str, object] = {"store": False, "ignore_eos": True}
_REPLY = b'"},{"type":"message","role":"assistant","content":"'
_USER = b'{"type":"message","role":"user","content":"'


def opening(system: Sequence[Segment], system_message: bool = True) -> list[Segment]:
    if not system_message:
        return [b'"input":[' + _USER, *system, PARAGRAPH]
    return [b'"instructions":"', *system, b'","input":[' + _USER]


def user_turn(reply: Sequence[Segment], text: Sequence[Segment]) -> list[Segment]:
    return [_REPLY, *reply, b'"},' + _USER, *text]


def tool_turn(
    reply: Sequence[Segment], function: dict[str, str], results: dict[str, Sequence[Segment]]
) -> list[Segment]:
    calls = b",".join(orjson.dumps({"type": "function_call", "call_id": call_id, **function}) for call_id in results)
    segments: list[Segment] = [_REPLY, *reply]
    before = b'"},%b,' % calls
    for call_id, text in results.items():
        segments += [before + b'{"type":"function_call_output","call_id":"%b","output":"' % call_id.encode(), *text]
        before = b'"},'
    return segments


def tools_field(tools: Sequence[bytes]) -> bytes:
    return b'"tools":%b,' % orjson.dumps([{"type": "function"} | orjson.loads(tool)["function"] for tool in tools])


def body(dialect: Dialect, model: int, output_tokens: int, tools: bytes, messages: Sequence[Segment]) -> list[Segment]:
    return [fields(dialect, model, output_tokens, dialect.tool_choice if tools else None), tools, *messages, b'"}]}']
