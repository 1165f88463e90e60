"""A simulated reply as OpenAI Responses gives it."""

from collections.abc import Iterator
from itertools import count

import orjson

from loadgen.sim.answers.parts import CALL_ID, Json, Part, named, parts_of
from loadgen.sim.completion import Completion


class Responses:
    _NAMES = {"reasoning": "reasoning_text", "text": "output_text", "tool": "function_call_arguments"}

    def __init__(self, completion: Completion) -> None:
        self.completion, self._parts, self._numbers = completion, parts_of(completion), count()

    def _text(self, part: Part) -> str:
        return "".join(self.completion.words[part.first : part.end])

    def _content(self, part: Part, text: str) -> Json:
        return {"type": self._NAMES[part.kind], "text": text} | ({"annotations": []} if part.kind == "text" else {})

    def _item(self, part: Part, done: bool) -> Json:
        item = {"id": f"{part.kind}_0", "status": "completed" if done else "in_progress"}
        if part.kind == "tool":
            call = {"call_id": CALL_ID, "name": self.completion.tool, "arguments": self._text(part) * done}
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

    def _part_events(self, index: int, part: Part, first: int, end: int) -> Iterator[tuple[str, Json]]:
        name, tool = self._NAMES[part.kind], part.kind == "tool"
        where: Json = {"item_id": f"{part.kind}_0", "output_index": index} | ({} if tool else {"content_index": 0})
        more: Json = {"logprobs": []} if part.kind == "text" else {}
        if first <= part.first < end:
            yield "output_item.added", {"output_index": index, "item": self._item(part, False)}
            if not tool:
                yield "content_part.added", where | {"part": self._content(part, "")}
        if delta := part.text(self.completion, first, end):
            yield f"{name}.delta", where | more | {"delta": delta}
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
        return named({"type": f"response.{kind}", "sequence_number": next(self._numbers)} | content)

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
