"""A plan in an eighth of the memory. Every user holds one, and most of them are long and mostly idle."""

import marshal
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from loadgen.workload.session import Head, Session, Step

_FEW_STEPS = 2
_BLOCK = 32  # steps


@lru_cache(maxsize=256)
def _rows(block: bytes) -> Any:
    return marshal.loads(zlib.decompress(block))


class _Steps(Sequence[Step]):
    __slots__ = ("_blocks", "_heads", "_places")

    def __init__(self, steps: Sequence[Step]) -> None:
        heads: dict[Head, int] = {}
        rows = [(turn, heads.setdefault(head, len(heads)), rest) for turn, head, *rest in steps]
        self._heads, self._places = tuple(heads), range(len(rows))
        self._blocks = tuple(
            zlib.compress(marshal.dumps(rows[first : first + _BLOCK]), 1) for first in self._places[::_BLOCK]
        )

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(place := self._places[index], range):
            return tuple(self[each] for each in place)
        turn, head, rest = _rows(self._blocks[place // _BLOCK])[place % _BLOCK]
        return Step(turn, self._heads[head], *rest)


def compact(session: Session) -> Session:
    """The same session. Steps with a trace's block ids are left as they are."""
    agents = (
        agent if len(agent.steps) <= _FEW_STEPS or agent.steps[0].blocks else replace(agent, steps=_Steps(agent.steps))
        for agent in session.agents
    )
    return replace(session, agents=tuple(agents))
