"""A simulated reply as Chat Completions gives it."""

import orjson

from loadgen.sim.answers.parts import CALL_ID, Json, parts_of
from loadgen.sim.completion import Completion


class Chat:
    def __init__(self, completion: Completion) -> None:
        self.completion, self._parts = completion, parts_of(completion)

    def _object(self, kind: str, choices: list[Json], usage: bool = False, **more: object) -> bytes:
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
        return orjson.dumps(answer | more)

    def _delta(self, text: str, place: int, opens: bool) -> Json:
        if not (tool := self.completion.tool):
            return {"reasoning" if place < self.completion.reasoning else "content": text}
        call = {"id": CALL_ID, "type": "function", "function": {"name": tool, "arguments": text}}
        return {"tool_calls": [{"index": 0} | (call if opens else {"function": {"arguments": text}})]}

    def _opening(self) -> bytes:
        """vLLM sends the role with the first token. With `return_token_ids` it echoes the whole prompt there."""
        completion = self.completion
        choice = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        echoes = completion.with_token_ids and not completion.drops_empty_chunks
        echo = {"prompt_token_ids": [1] * completion.request.prompt_tokens} if echoes else {}
        return self._object("chat.completion.chunk", [choice], False, **echo)

    def _choice(self, first: int, end: int) -> Json | None:
        """None where the tool parser swallowed these tokens, and nothing else makes the chunk worth sending."""
        completion, delta = self.completion, Json()
        for part in self._parts:
            if text := part.text(completion, first, end):
                delta |= self._delta(text, part.first, first == 0)
        last = end == len(completion.words)
        choice: Json = {"index": 0, "delta": delta, "finish_reason": completion.finish_reason if last else None}
        if completion.with_token_ids:
            choice["token_ids"] = list(range(first, end))
        if completion.with_logprobs:
            choice["logprobs"] = {"content": [{"token": word, "logprob": -1.0} for word in completion.words[first:end]]}
        reveals = (completion.with_token_ids or completion.with_logprobs) and not completion.drops_empty_chunks
        return choice if delta or last or reveals else None

    def events(self, first: int, end: int) -> bytes:
        chunks = [self._opening()] if first == 0 else []
        if choice := self._choice(first, end):
            chunks.append(self._object("chat.completion.chunk", [choice]))
        if end == len(self.completion.words):
            chunks += [self._object("chat.completion.chunk", [], True)] * self.completion.with_usage + [b"[DONE]"]
        return b"".join(b"data: %b\n\n" % chunk for chunk in chunks)

    def whole(self) -> bytes:
        message: Json = {"role": "assistant", "content": None}
        for part in self._parts:
            message |= self._delta("".join(self.completion.words[part.first : part.end]), part.first, True)
        choice = {"index": 0, "message": message, "finish_reason": self.completion.finish_reason}
        return self._object("chat.completion", [choice], True)

    def error(self, message: str) -> bytes:
        return b"data: %b\n\n" % orjson.dumps({"error": {"message": message, "code": 500}})
