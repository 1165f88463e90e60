"""What the simulator needs of each API, and what the APIs have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

import orjson

from loadgen.protocols.api import Api
from loadgen.sim.completion import Completion, Json, Refusal

TOOL_CALL_ID = "call00000"


class PartKind(StrEnum):
    REASONING = "reasoning"
    TEXT = "text"
    TOOL = "tool"


@dataclass(frozen=True)
class Part:
    """A run of a reply's tokens that are of one kind. Like a chunk, it includes `first` and not `end`."""

    kind: PartKind
    first: int
    end: int

    def opens_in(self, first: int, end: int) -> bool:
        return first <= self.first < end

    def closes_in(self, first: int, end: int) -> bool:
        return first < self.end <= end


def _parts_of(completion: Completion) -> list[Part]:
    end = completion.visible_tokens
    reasoning_end = min(completion.reasoning_tokens, end)
    kind = PartKind.TOOL if completion.tool else PartKind.TEXT
    parts = [Part(PartKind.REASONING, 0, reasoning_end), Part(kind, reasoning_end, end)]
    return [part for part in parts if part.end > part.first]


class Answer(ABC):
    """The bytes of one simulated reply, in one API."""

    API: ClassVar[Api]

    def __init__(self, completion: Completion) -> None:
        self.completion = completion
        self._parts = _parts_of(completion)

    @staticmethod
    @abstractmethod
    def as_chat_request(body: Json) -> Json:
        """The Chat Completions request that means the same, as a gateway makes it. ValueError refuses the call."""

    @staticmethod
    def refusal_body(refusal: Refusal) -> Json:
        return {"error": {"message": str(refusal), "type": "invalid_request_error", "code": refusal.status}}

    @abstractmethod
    def events(self, first: int, end: int) -> bytes:
        """What a stream sends for one chunk's tokens. The first chunk also opens it, and the last closes it."""

    @abstractmethod
    def whole(self) -> bytes:
        """The body of a response that is not streamed."""

    @abstractmethod
    def error(self, message: str) -> bytes:
        """The event that ends a stream that has failed."""

    def _text_in_chunk(self, part: Part, first: int, end: int) -> str:
        return "".join(self.completion.words[max(first, part.first) : min(end, part.end)])

    def _whole_text(self, part: Part) -> str:
        return "".join(self.completion.words[part.first : part.end])


def named_event(event: Json) -> bytes:
    """A server-sent event whose name is its `type`."""
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event))


def chat_tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "function": {"name": name, "arguments": arguments}}


def text_of(content: Any) -> str:
    """A message's content is a string, a list of parts, or null."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content or ())
