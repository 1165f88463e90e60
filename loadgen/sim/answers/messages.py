"""A simulated reply as Anthropic Messages gives it."""

from collections.abc import Iterator

import orjson

from loadgen.sim.answers.parts import CALL_ID, Json, named, parts_of
from loadgen.sim.completion import Completion


class Messages:
    _STOPS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
    _DELTAS = {
        "reasoning": ("thinking_delta", "thinking"),
        "text": ("text_delta", "text"),
        "tool": ("input_json_delta", "partial_json"),
    }

    def __init__(self, completion: Completion) -> None:
        self.completion, self._parts = completion, parts_of(completion)

    def _block(self, kind: str, text: str = "") -> Json:
        if kind == "tool":
            arguments = orjson.loads(text) if text and self.completion.finish_reason == "tool_calls" else {}
            return {"type": "tool_use", "id": CALL_ID, "name": self.completion.tool, "input": arguments}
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
            if text := part.text(self.completion, first, end):
                yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, name: text}}
            if first < part.end <= end:
                yield {"type": "content_block_stop", "index": index}
        if end == len(self.completion.words):
            message = self._message([{}])
            stop = {name: message[name] for name in ("stop_reason", "stop_sequence")}
            yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}
            yield {"type": "message_stop"}

    def events(self, first: int, end: int) -> bytes:
        return b"".join(map(named, self._events(first, end)))

    def whole(self) -> bytes:
        words = self.completion.words
        return orjson.dumps(self._message([self._block(p.kind, "".join(words[p.first : p.end])) for p in self._parts]))

    def error(self, message: str) -> bytes:
        return named({"type": "error", "error": {"type": "api_error", "message": message}})
