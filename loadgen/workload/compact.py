"""A plan in an eighth of the memory. Every user holds one, and most of them are long and mostly idle."""

import marshal
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, overload

from loadgen.workload.session import Agent, Head, Rewrite, Role, Session, Step

_FEW_STEPS = 2
_STEPS_PER_CHUNK = 32

# marshal takes only plain values, so a row holds a number in place of each of these.
_ROLES = tuple(Role)
_RESETS = (None, *Rewrite)
_HEAD = Step._fields.index("head")
_ROLE = Step._fields.index("role")
_RESET = Step._fields.index("reset")


@lru_cache(maxsize=256)
def _unpack(chunk: bytes) -> list[list[Any]]:
    rows: list[list[Any]] = marshal.loads(zlib.decompress(chunk))
    return rows


class _CompressedSteps(Sequence[Step]):
    __slots__ = ("_chunks", "_heads", "_indexes")

    def __init__(self, steps: Sequence[Step]) -> None:
        head_numbers: dict[Head, int] = {}
        rows = []
        for step in steps:
            row: list[Any] = list(step)
            row[_HEAD] = head_numbers.setdefault(step.head, len(head_numbers))
            row[_ROLE] = _ROLES.index(step.role)
            row[_RESET] = _RESETS.index(step.reset)
            rows.append(row)
        self._heads = tuple(head_numbers)
        self._indexes = range(len(rows))
        self._chunks = tuple(
            zlib.compress(marshal.dumps(rows[first : first + _STEPS_PER_CHUNK]), level=1)
            for first in self._indexes[::_STEPS_PER_CHUNK]
        )

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> Step: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Step]: ...

    def __getitem__(self, index: int | slice) -> Step | Sequence[Step]:
        if isinstance(index, slice):
            return tuple(self[number] for number in self._indexes[index])
        chunk, offset = divmod(self._indexes[index], _STEPS_PER_CHUNK)
        row = _unpack(self._chunks[chunk])[offset].copy()
        row[_HEAD] = self._heads[row[_HEAD]]
        row[_ROLE] = _ROLES[row[_ROLE]]
        row[_RESET] = _RESETS[row[_RESET]]
        return Step._make(row)


def _compact_agent(agent: Agent) -> Agent:
    if len(agent.steps) <= _FEW_STEPS or agent.steps[0].blocks:
        return agent
    return replace(agent, steps=_CompressedSteps(agent.steps))


def compact(session: Session) -> Session:
    """The same session. Steps with a trace's block ids are left as they are."""
    return replace(session, agents=tuple(map(_compact_agent, session.agents)))
