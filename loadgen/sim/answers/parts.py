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


def parts_of(completion: Completion) -> list[Part]:
    cut, end = completion.reasoning, len(completion.words)
    parts = [Part("reasoning", 0, cut), Part("tool" if completion.tool else "text", cut, end)]
    return [part for part in parts if part.end > part.first]


def named(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event))
