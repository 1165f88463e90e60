"""The bytes of a simulated reply, in each API: `events` for a range of its tokens, `whole`, and a stream's `error`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import orjson

from loadgen.sim.completion import Completion

Json = dict[str, Any]
_CALL_ID = "call00000"


@dataclass(frozen=True)
class _Part:
    kind: str  # reasoning, text or tool
    first: int
    end: int


def _parts(completion: Completion) -> list[_Part]:
    cut, end = completion.reasoning, len(completion.words)
    parts = [_Part("reasoning", 0, cut), _Part("tool" if completion.tool else "text", cut, end)]
    return [part for part in parts if part.end > part.first]


def _named(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event))


class Chat:
    def __init__(self, completion: Completion) -> None:
        self.completion = completion

    def _object(self, kind: str, choices: list[Json], usage: bool = False) -> bytes:
        completion, request = self.completion, self.completion.request
        answer = {"id": f"chatcmpl-{id(request):x}", "object": kind, "created": 0, "model": completion.model}
        answer["choices"] = choices
        if usage:
            answer["usage"] = {
                "prompt_tokens": request.prompt_tokens,
                "completion_tokens": request.output_tokens,
                "total_tokens": request.prompt_tokens + request.output_tokens,
                "prompt_tokens_details": {"cached_tokens": request.cached_tokens} if completion.with_cached else None,
            }
        return orjson.dumps(answer)

    def _delta(self, text: str, place: int, opens: bool) -> Json:
        if not (tool := self.completion.tool):
            return {"reasoning" if place < self.completion.reasoning else "content": text}
        call = {"id": _CALL_ID, "type": "function", "function": {"name": tool, "arguments": text}}
        return {"tool_calls": [{"index": 0} | (call if opens else {"function": {"arguments": text}})]}

    def events(self, first: int, end: int) -> bytes:
        completion = self.completion
        deltas: list[Json] = [{"role": "assistant", "content": ""}] if first == 0 else []
        deltas += [self._delta(completion.words[place], place, place == 0) for place in range(first, end)]
        choices: list[Json] = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        ending = []
        if end == len(completion.words):
            choices[-1]["finish_reason"] = completion.finish_reason
            ending = [self._object("chat.completion.chunk", [], True)] * completion.with_usage + [b"[DONE]"]
        chunks = [self._object("chat.completion.chunk", [choice]) for choice in choices]
        return b"".join(b"data: %b\n\n" % chunk for chunk in chunks + ending)

    def whole(self) -> bytes:
        message: Json = {"role": "assistant", "content": None}
        for part in _parts(self.completion):
            message |= self._delta("".join(self.completion.words[part.first : part.end]), part.first, True)
        choice = {"index": 0, "message": message, "finish_reason": self.completion.finish_reason}
        return self._object("chat.completion", [choice], True)

    def error(self, message: str) -> bytes:
        return b"data: %b\n\n" % orjson.dumps({"error": {"message": message, "code": 500}})


class Messages:
    _STOPS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
    _DELTAS = {
        "reasoning": ("thinking_delta", "thinking"),
        "text": ("text_delta", "text"),
        "tool": ("input_json_delta", "partial_json"),
    }

    def __init__(self, completion: Completion) -> None:
        self.completion, self._parts = completion, _parts(completion)

    def _block(self, kind: str, text: str = "") -> Json:
        if kind == "tool":
            arguments = orjson.loads(text) if text and self.completion.finish_reason == "tool_calls" else {}
            return {"type": "tool_use", "id": _CALL_ID, "name": self.completion.tool, "input": arguments}
        if kind == "text":
            return {"type": "text", "text": text}
        return {"type": "thinking", "thinking": text, "signature": ""}

    def _message(self, content: list[Json]) -> Json:
        completion, request = self.completion, self.completion.request
        usage = {"input_tokens": request.prompt_tokens, "output_tokens": request.output_tokens if content else 0}
        if completion.with_cached:
            usage |= {"input_tokens": request.prompt_tokens - request.cached_tokens, "cache_creation_input_tokens": 0}
            usage["cache_read_input_tokens"] = request.cached_tokens
        stop = {"stop_reason": self._STOPS[completion.finish_reason] if content else None, "stop_sequence": None}
        heading = {"id": f"msg_{id(request):x}", "type": "message", "role": "assistant", "model": completion.model}
        return heading | stop | {"content": content, "usage": usage}

    def _events(self, first: int, end: int) -> Iterator[Json]:
        if first == 0:
            yield {"type": "message_start", "message": self._message([])}
        for index, part in enumerate(self._parts):
            if first <= part.first < end:
                yield {"type": "content_block_start", "index": index, "content_block": self._block(part.kind)}
            kind, name = self._DELTAS[part.kind]
            for word in self.completion.words[max(first, part.first) : min(end, part.end)]:
                yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, name: word}}
            if first < part.end <= end:
                yield {"type": "content_block_stop", "index": index}
        if end == len(self.completion.words):
            message = self._message([{}])
            stop = {name: message[name] for name in ("stop_reason", "stop_sequence")}
            yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}
            yield {"type": "message_stop"}

    def events(self, first: int, end: int) -> bytes:
        return b"".join(map(_named, self._events(first, end)))

    def whole(self) -> bytes:
        words = self.completion.words
        return orjson.dumps(self._message([self._block(p.kind, "".join(words[p.first : p.end])) for p in self._parts]))

    def error(self, message: str) -> bytes:
        return _named({"type": "error", "error": {"type": "api_error", "message": message}})


class Responses:
    _NAMES = {"reasoning": "reasoning_text", "text": "output_text", "tool": "function_call_arguments"}

    def __init__(self, completion: Completion) -> None:
        self.completion, self._parts, self._numbers = completion, _parts(completion), count()

    def _text(self, part: _Part) -> str:
        return "".join(self.completion.words[part.first : part.end])

    def _content(self, part: _Part, text: str) -> Json:
        return {"type": self._NAMES[part.kind], "text": text} | ({"annotations": []} if part.kind == "text" else {})

    def _item(self, part: _Part, done: bool) -> Json:
        item = {"id": f"{part.kind}_0", "status": "completed" if done else "in_progress"}
        if part.kind == "tool":
            call = {"call_id": _CALL_ID, "name": self.completion.tool, "arguments": self._text(part) * done}
            return item | {"type": "function_call"} | call
        kind: Json = (
            {"type": "message", "role": "assistant"} if part.kind == "text" else {"type": "reasoning", "summary": []}
        )
        return item | kind | {"content": [self._content(part, self._text(part))] if done else []}

    def _response(self, status: str | None = None) -> Json:
        completion, request, cut = self.completion, self.completion.request, self.completion.finish_reason == "length"
        response: Json = {
            "id": f"resp_{id(request):x}",
            "object": "response",
            "created_at": 0,
            "model": completion.model,
        }
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": [], "status": status}
        if status:
            return response
        cached = {"cached_tokens": request.cached_tokens, "cache_write_tokens": 0}
        return response | {
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [self._item(part, True) for part in self._parts],
            "usage": {
                "input_tokens": request.prompt_tokens,
                "input_tokens_details": cached if completion.with_cached else None,
                "output_tokens": request.output_tokens,
                "output_tokens_details": {"reasoning_tokens": completion.reasoning},
                "total_tokens": request.prompt_tokens + request.output_tokens,
            },
        }

    def _part_events(self, index: int, part: _Part, first: int, end: int) -> Iterator[tuple[str, Json]]:
        name, tool = self._NAMES[part.kind], part.kind == "tool"
        where: Json = {"item_id": f"{part.kind}_0", "output_index": index} | ({} if tool else {"content_index": 0})
        more: Json = {"logprobs": []} if part.kind == "text" else {}
        if first <= part.first < end:
            yield "output_item.added", {"output_index": index, "item": self._item(part, False)}
            if not tool:
                yield "content_part.added", where | {"part": self._content(part, "")}
        for word in self.completion.words[max(first, part.first) : min(end, part.end)]:
            yield f"{name}.delta", where | more | {"delta": word}
        if first < part.end <= end:
            text = self._text(part)
            yield (
                f"{name}.done",
                where | more | ({"arguments": text, "name": self.completion.tool} if tool else {"text": text}),
            )
            if not tool:
                yield "content_part.done", where | {"part": self._content(part, text)}
            yield "output_item.done", {"output_index": index, "item": self._item(part, True)}

    def _event(self, kind: str, content: Json) -> bytes:
        return _named({"type": f"response.{kind}", "sequence_number": next(self._numbers)} | content)

    def events(self, first: int, end: int) -> bytes:
        events = [("created", {"response": self._response("in_progress")})] if first == 0 else []
        events += [
            event for index, part in enumerate(self._parts) for event in self._part_events(index, part, first, end)
        ]
        if end == len(self.completion.words):
            events.append(((response := self._response())["status"], {"response": response}))
        return b"".join(self._event(*event) for event in events)

    def whole(self) -> bytes:
        return orjson.dumps(self._response())

    def error(self, message: str) -> bytes:
        failed = self._response("failed") | {"error": {"code": "server_error", "message": message}}
        return self._event("failed", {"response": failed})


Answer = Chat | Messages | Responses
ANSWERS: dict[str, type[Answer]] = {"chat": Chat, "messages": Messages, "responses": Responses}
