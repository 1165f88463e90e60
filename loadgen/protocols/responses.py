"""OpenAI Responses. Each request carries its whole history and stores nothing, as coding agents' do."""

from collections.abc import Sequence

import orjson

from loadgen.protocols.api import PARAGRAPH, Api, Json, RequestFormat, ResponseFormat, Segment, Text
from loadgen.protocols.client_request import read_messages
from loadgen.protocols.dialect import Dialect, leading_fields
from loadgen.protocols.reply import FINISH_REASON_CHARS, Reply, nested

_ASSISTANT = b'"},{"type":"message","role":"assistant","content":"'
_USER = b'{"type":"message","role":"user","content":"'

_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_EVENTS = (
    "response.reasoning_text.delta",
    "response.reasoning_summary_text.delta",
    "response.reasoning.delta",
)
_ARGUMENT_EVENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_ENDING_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def _opening(system: Text, system_message: bool) -> list[Segment]:
    if not system_message:
        return [b'"input":[' + _USER, *system, PARAGRAPH]
    return [b'"instructions":"', *system, b'","input":[' + _USER]


def _user_turn(reply: Text, text: Text) -> list[Segment]:
    return [_ASSISTANT, *reply, b'"},' + _USER, *text]


def _tool_turn(reply: Text, function: dict[str, str], results: dict[str, Text]) -> list[Segment]:
    calls = b",".join(orjson.dumps({"type": "function_call", "call_id": call_id, **function}) for call_id in results)
    segments: list[Segment] = [_ASSISTANT, *reply]
    before = b'"},%b,' % calls
    for call_id, text in results.items():
        segments += [before + b'{"type":"function_call_output","call_id":"%b","output":"' % call_id.encode(), *text]
        before = b'"},'
    return segments


def _tools_field(tools: Sequence[bytes]) -> bytes:
    return b'"tools":%b,' % orjson.dumps([{"type": "function"} | orjson.loads(tool)["function"] for tool in tools])


def _body(dialect: Dialect, model: int, output_tokens: int, tools: bytes, history: Sequence[Segment]) -> list[Segment]:
    tool_choice = dialect.tool_choice if tools else None
    return [leading_fields(dialect, model, output_tokens, tool_choice), tools, *history, b'"}]}']


def _end_response(reply: Reply, response: Json) -> None:
    if usage := response.get("usage"):
        reply.set_usage(
            prompt=usage.get("input_tokens"),
            cached=nested(usage, "input_tokens_details", "cached_tokens"),
            output=usage.get("output_tokens"),
            reasoning=nested(usage, "output_tokens_details", "reasoning_tokens"),
        )
    else:
        reply.usage = {}
    reply.last_chunk = response
    status = response.get("status")
    if response.get("error") or status == "failed":
        reply.error = response.get("error") or "the response failed"
    elif status == "cancelled":
        reply.finish_reason = "abort"
    elif status == "incomplete":
        reason = (response.get("incomplete_details") or {}).get("reason") or "max_output_tokens"
        reply.finish_reason = "length" if reason == "max_output_tokens" else str(reason)[:FINISH_REASON_CHARS]
    else:
        reply.finish_reason = "tool_calls" if reply.tool_calls else "stop"


def _decode_event(reply: Reply, at_s: float, event: Json) -> bool:
    kind = event.get("type")
    if not isinstance(kind, str) or not kind.startswith("response.") or event.get("choices"):
        return False
    if error := event.get("error"):
        reply.error = error
        return True
    if kind in _TEXT_EVENTS:
        reply.add_output(at_s, event["delta"])
    elif kind in _REASONING_EVENTS:
        reply.reasoned = True
        reply.add_output(at_s, event["delta"])
    elif kind in _ARGUMENT_EVENTS:
        reply.add_output(at_s, reply.extend_tool_call(event.get("output_index", 0), arguments=event["delta"]))
    elif kind == "response.output_item.added" and event["item"]["type"] in ("function_call", "custom_tool_call"):
        name = event["item"].get("name") or ""
        reply.add_output(at_s, reply.extend_tool_call(event.get("output_index", 0), name=name))
    elif kind in _ENDING_EVENTS:
        _end_response(reply, {"status": kind.removeprefix("response.")} | event["response"])
    reply.note_start_and_finish(at_s)
    return True


def _decode_whole(reply: Reply, answer: Json) -> bool:
    if answer.get("object") != "response":
        return False
    _end_response(reply, answer)
    return True


API = Api(
    name="responses",
    title="OpenAI Responses",
    path="/responses",
    request=RequestFormat(
        opening=_opening,
        user_turn=_user_turn,
        tool_turn=_tool_turn,
        tools_field=_tools_field,
        body=_body,
        history_fields=("input", "instructions"),
        length_field="max_output_tokens",
        optional_fields={"store": False, "ignore_eos": True},
    ),
    response=ResponseFormat(
        decode_event=_decode_event,
        decode_whole=_decode_whole,
        event_names=(b"response.",),
        last_event_mark=b'"usage"',
    ),
    read_request=lambda body: read_messages(body, "input"),
    least_output_limit=16,
)
