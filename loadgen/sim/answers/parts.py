"""What the three forms of a reply have in common."""

from dataclasses import dataclass
from typing import Any

import orjson

from loadgen.sim.completion import Completion

Json = dict[str, Any]
CALL_ID = "call00000"


@dataclass(frozen=True)
class Part:
    kind: str  # reasoning, text or tool
    first: int
    end: int

    def text(self, completion: Completion, first: int, end: int) -> str:
        """What it has of a range of the reply's tokens."""
        return "".join(completion.words[max(first, self.first) : min(end, self.end)])


def parts_of(completion: Completion) -> list[Part]:
    end = completion.visible
    cut = min(completion.reasoning, end)
    parts = [Part("reasoning", 0, cut), Part("tool" if completion.tool else "text", cut, end)]
    return [part for part in parts if part.end > part.first]


def named(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event))
