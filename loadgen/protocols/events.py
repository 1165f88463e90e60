# TRANSITIONAL: the whole module.
from typing import Any

from loadgen.protocols.apis import DEFAULT_API
from loadgen.protocols.reply import Reply
from loadgen.protocols.stream import decode_whole


def whole_reply(answer: dict[str, Any]) -> Reply:
    return decode_whole(answer, DEFAULT_API)
