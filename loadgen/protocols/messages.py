"""Anthropic Messages. Cache marks go where agents put them: after the system text, and at the end."""

from collections.abc import Sequence

import orjson

from loadgen.protocols.api import PARAGRAPH, Api, Json, RequestFormat, ResponseFormat, Segment, Text
from loadgen.protocols.client_request import read_messages
from loadgen.protocols.dialect import Dialect, leading_fields
from loadgen.protocols.reply import FINISH_REASON_CHARS, Reply

_CACHE_MARK = b'","cache_control":{"type":"ephemeral"}}]'
_ASSISTANT = b'"}]},{"role":"assistant","content":[{"type":"text","text":"'
_USER = b'{"role":"user","content":[{"type":"text","text":"'
_NO_TEXT = [b"."]  # an empty text block is refused
_FINISH_REASONS = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}


def _opening(system: Text, system_message: bool) -> list[Segment]:
    if not system_message:
        return [b'"messages":[' + _USER, *system, PARAGRAPH]
    return [b'"system":[{"type":"text","text":"', *system, _CACHE_MARK + b',"messages":[' + _USER]


def _user_turn(reply: Text, text: Text) -> list[Segment]:
    return [_ASSISTANT, *(reply or _NO_TEXT), b'"}]},' + _USER, *text]


def _tool_turn(reply: Text, function: dict[str, str], results: dict[str, Text]) -> list[Segment]:
    use = {"type": "tool_use", "name": function["name"], "input": orjson.loads(function["arguments"])}
    uses = b",".join(orjson.dumps(use | {"id": call_id}) for call_id in results)
    segments: list[Segment] = [_ASSISTANT, *(reply or _NO_TEXT)]
    before = b'"},%b]},{"role":"user","content":[' % uses
    for call_id, text in results.items():
        segments += [before + b'{"type":"tool_result","tool_use_id":"%b","content":"' % call_id.encode(), *text]
        before = b'"},'
    return segments


def _tool(function: Json) -> Json:
    return {
        "name": function["name"],
        "description": function.get("description", ""),
        "input_schema": function.get("parameters", {}),
    }


def _tools_field(tools: Sequence[bytes]) -> bytes:
    return b'"tools":%b,' % orjson.dumps([_tool(orjson.loads(tool)["function"]) for tool in tools])


def _body(dialect: Dialect, model: int, output_tokens: int, tools: bytes, history: Sequence[Segment]) -> list[Segment]:
    tool_choice = {"type": dialect.tool_choice} if tools and dialect.tool_choice else None
    return [leading_fields(dialect, model, output_tokens, tool_choice), tools, *history, _CACHE_MARK + b"}]}"]


def _start_message(reply: Reply, message: Json) -> None:
    usage = message.get("usage") or {}
    if usage.get("input_tokens") or usage.get("cache_read_input_tokens"):  # a gateway may open with zeros
        reply.partial_usage = usage | {"output_tokens": None}


def _end_message(reply: Reply, stop_reason: str | None, closing_usage: Json) -> None:
    if stop_reason:
        reply.finish_reason = _FINISH_REASONS.get(stop_reason, str(stop_reason)[:FINISH_REASON_CHARS])
    reply.partial_usage |= {name: count for name, count in closing_usage.items() if count is not None}
    usage = reply.partial_usage
    if not usage:
        reply.usage = {}
        return
    cached = usage.get("cache_read_input_tokens")
    prompt = usage.get("input_tokens")
    if prompt is not None:  # it leaves out what was read from the cache, and what was written to it
        prompt = prompt + (cached or 0) + (usage.get("cache_creation_input_tokens") or 0)
    reply.set_usage(prompt=prompt, cached=cached, output=usage.get("output_tokens"))


def _decode_event(reply: Reply, at_s: float, event: Json) -> bool:
    kind = event.get("type")
    if not isinstance(kind, str) or kind.startswith("response.") or event.get("choices"):
        return False
    if kind == "error" or event.get("error"):
        reply.error = event.get("error") or event
        return True
    if kind == "content_block_delta":
        delta = event["delta"]
        reply.reasoned |= bool(delta.get("thinking"))
        if arguments := delta.get("partial_json"):
            reply.add_output(at_s, reply.extend_tool_call(event.get("index", 0), arguments=arguments))
        reply.add_output(at_s, delta.get("text") or delta.get("thinking") or "")
    elif kind == "content_block_start":
        block = event["content_block"]
        if block["type"] == "tool_use":
            reply.add_output(at_s, reply.extend_tool_call(event.get("index", 0), name=block.get("name") or ""))
        reply.add_output(at_s, block.get("text") or block.get("thinking") or "")
    elif kind == "message_start":
        _start_message(reply, event["message"])
    elif kind == "message_delta":
        delta = event.get("delta") or {}
        _end_message(reply, delta.get("stop_reason"), event.get("usage") or {})
    if kind != "ping":
        reply.note_start_and_finish(at_s)
    return True


def _decode_whole(reply: Reply, answer: Json) -> bool:
    if answer.get("type") != "message":
        return False
    _end_message(reply, answer.get("stop_reason"), answer.get("usage") or {})
    return True


API = Api(
    name="messages",
    title="Anthropic Messages",
    path="/messages",
    request=RequestFormat(
        opening=_opening,
        user_turn=_user_turn,
        tool_turn=_tool_turn,
        tools_field=_tools_field,
        body=_body,
        history_fields=("messages", "system"),
        length_field="max_tokens",
        optional_fields={"ignore_eos": True},
        headers={"anthropic-version": "2023-06-01"},
    ),
    response=ResponseFormat(
        decode_event=_decode_event,
        decode_whole=_decode_whole,
        event_names=(b"content_block_", b"message_start", b"message_delta"),
        last_event_mark=b"message_stop",
        text_keys=(b"text", b"thinking"),
        text_event_name=b"content_block_delta",
    ),
    read_request=lambda body: read_messages(body, "messages"),
    omits_zero_cached_tokens=True,
)
