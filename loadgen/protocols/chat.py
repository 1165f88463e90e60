"""OpenAI Chat Completions."""

from collections.abc import Sequence

import orjson

from loadgen.protocols.api import PARAGRAPH, Api, Json, RequestFormat, ResponseFormat, Segment, Text
from loadgen.protocols.client_request import read_messages
from loadgen.protocols.dialect import Dialect, leading_fields
from loadgen.protocols.reply import FINISH_REASON_CHARS, Reply


def _opening(system: Text, system_message: bool) -> list[Segment]:
    """The system text, and the start of the first user message. Without a `system_message`, that holds both."""
    if not system_message:
        return [b'"messages":[{"role":"user","content":"', *system, PARAGRAPH]
    return [b'"messages":[{"role":"system","content":"', *system, b'"},{"role":"user","content":"']


def _user_turn(reply: Text, text: Text) -> list[Segment]:
    """The model's reply, and the user's next message."""
    return [b'"},{"role":"assistant","content":"', *reply, b'"},{"role":"user","content":"', *text]


def _tool_turn(reply: Text, function: dict[str, str], results: dict[str, Text]) -> list[Segment]:
    """A reply that calls `function` (a name and arguments) once for each id in `results`, and those results."""
    calls = orjson.dumps([{"id": call_id, "type": "function", "function": function} for call_id in results])
    segments: list[Segment] = [b'"},{"role":"assistant","tool_calls":%b,"content":"' % calls, *reply]
    for call_id, text in results.items():
        segments += [b'"},{"role":"tool","tool_call_id":"%b","content":"' % call_id.encode(), *text]
    return segments


def _tools_field(tools: Sequence[bytes]) -> bytes:
    """The body's list of tools, with its comma. Each tool is given as Chat Completions' JSON."""
    return b'"tools":[%b],' % b",".join(tools)


def _body(dialect: Dialect, model: int, output_tokens: int, tools: bytes, history: Sequence[Segment]) -> list[Segment]:
    """A whole request, from a tools field (or b"") and an opening with its turns."""
    tool_choice = dialect.tool_choice if tools else None
    return [leading_fields(dialect, model, output_tokens, tool_choice), tools, *history, b'"}]}']


def _output_besides_content(reply: Reply, delta: Json) -> str:
    """The text of a delta's reasoning, refusal and tool calls."""
    text: str = delta.get("reasoning") or delta.get("reasoning_content") or ""
    reply.reasoned |= bool(text)
    text += delta.get("refusal") or ""
    for tool_call in delta.get("tool_calls") or ():
        function = tool_call.get("function") or {}
        name = function.get("name") or ""
        arguments = function.get("arguments") or ""
        text += reply.extend_tool_call(tool_call.get("index", 0), name, arguments) or " "
    return text


def _note_hidden_tokens(reply: Reply, at_s: float, choice: Json) -> None:
    """A chunk with no text still lists its tokens, where the request asked for token ids or logprobs."""
    tokens = len(choice.get("token_ids") or (choice.get("logprobs") or {}).get("content") or ())
    # A last chunk alone reveals nothing: a gateway may pass it on, and drop those before it.
    if tokens and (reply.revealed_tokens or not choice.get("finish_reason")):
        reply.revealed_tokens += tokens
        reply.parts.append("")
        reply.output_s.append(at_s)


def _decode_choice(reply: Reply, at_s: float, choice: Json) -> None:
    # This runs for every token that the decoder's shortcut misses, so a plain chunk of content takes few calls.
    if reply.first_chunk_s is None:
        reply.first_chunk_s = at_s
    text = None
    if delta := choice.get("delta"):
        text = delta.get("content")
        if not text or len(delta) > 1:
            text = _output_besides_content(reply, delta) + (text or "")
    if reason := choice.get("finish_reason"):
        reply.finish_reason = str(reason)[:FINISH_REASON_CHARS]
    if text:
        reply.parts.append(text + "")  # raises unless it is a string
        reply.output_s.append(at_s)
    else:
        _note_hidden_tokens(reply, at_s, choice)
    reply.note_start_and_finish(at_s)


def _decode_event(reply: Reply, at_s: float, chunk: Json) -> bool:
    choices = chunk.get("choices")
    if choices:
        _decode_choice(reply, at_s, choices[0])
        if chunk.pop("prompt_token_ids", None):  # too large to keep in `last_chunk`
            reply.echoed_prompt = True
    elif isinstance(chunk.get("type"), str):
        return False
    if usage := chunk.get("usage"):
        reply.usage = usage
    if error := chunk.get("error"):
        reply.error = error
    elif not choices and chunk.get("object") == "error":
        reply.error = chunk
    reply.last_chunk = chunk
    return True


def _decode_whole(reply: Reply, answer: Json) -> bool:
    choices = answer.get("choices")
    if not choices:
        return False
    reply.finish_reason = str(choices[0].get("finish_reason"))[:FINISH_REASON_CHARS]
    reply.usage = answer.get("usage") or {}
    return True


API = Api(
    name="chat",
    title="Chat Completions",
    path="/chat/completions",
    request=RequestFormat(
        opening=_opening,
        user_turn=_user_turn,
        tool_turn=_tool_turn,
        tools_field=_tools_field,
        body=_body,
        history_fields=("messages",),
        length_field="max_tokens",
        optional_fields={"stream_options": {"include_usage": True}, "ignore_eos": True},
    ),
    response=ResponseFormat(
        decode_event=_decode_event,
        decode_whole=_decode_whole,
        text_keys=(b"content", b"reasoning", b"reasoning_content"),
    ),
    read_request=lambda body: read_messages(body, "messages"),
    reveals_hidden_tokens=True,
)
