"""A plan in a fifth of the memory. Every user holds one, and most of them are long and mostly idle."""

import marshal
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from loadgen.workload.session import Head, Session, Step

_FEW_STEPS = 4


class _Steps(Sequence[Step]):
    def __init__(self, steps: Sequence[Step]) -> None:
        heads: dict[Head, int] = {}
        rows = [marshal.dumps((turn, heads.setdefault(head, len(heads)), rest)) for turn, head, *rest in steps]
        self._heads, self._rows = list(heads), b"".join(rows)
        self._starts = array("I", accumulate(map(len, rows), initial=0))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(place := range(len(self))[index], range):
            return tuple(self[each] for each in place)
        turn, head, rest = marshal.loads(self._rows[self._starts[place] : self._starts[place + 1]])
        return Step(turn, self._heads[head], *rest)


def compact(session: Session) -> Session:
    """The same session. Steps with a trace's block ids are left as they are."""
    agents = (
        agent if len(agent.steps) <= _FEW_STEPS or agent.steps[0].blocks else replace(agent, steps=_Steps(agent.steps))
        for agent in session.agents
    )
    return replace(session, agents=tuple(agents))
