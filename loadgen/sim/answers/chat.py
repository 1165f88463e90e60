"""A simulated reply as Chat Completions gives it."""

import orjson

from loadgen.sim.answers.parts import CALL_ID, Json, parts_of
from loadgen.sim.completion import Completion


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
        call = {"id": CALL_ID, "type": "function", "function": {"name": tool, "arguments": text}}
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
        for part in parts_of(self.completion):
            message |= self._delta("".join(self.completion.words[part.first : part.end]), part.first, True)
        choice = {"index": 0, "message": message, "finish_reason": self.completion.finish_reason}
        return self._object("chat.completion", [choice], True)

    def error(self, message: str) -> bytes:
        return b"data: %b\n\n" % orjson.dumps({"error": {"message": message, "code": 500}})
