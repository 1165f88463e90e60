"""Recorded sessions as lines of JSON, for workers that cannot read the trace. A line holds lengths, times and ids."""

from collections.abc import Sequence
from typing import Any

import orjson

from loadgen.workload.session import Agent, Blocks, Head, Session, Step


def pack(session: Session) -> bytes:
    agents = [
        (
            a.name,
            a.parent,
            a.after,
            [(s.turn, s.prompt_tokens, s.output_tokens, s.wait_s, s.joins, s.from_start, s.blocks) for s in a.steps],
        )
        for a in session.agents
    ]
    return orjson.dumps((session.kind, agents), default=list, option=orjson.OPT_APPEND_NEWLINE)


def _step(turn: int, prompt: int, output: int, wait_s: float, joins: list[str], from_start: bool, blocks: Any) -> Step:
    return Step(
        turn, Head(0, 0), prompt, output, wait_s, joins=tuple(joins), blocks=Blocks(*blocks), from_start=from_start
    )


class Packed(Sequence[Session]):
    """Each is unpacked when it is asked for. A worker holds an empty line for one that it will not play."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: Any) -> Any:
        kind, agents = orjson.loads(self._lines[index])
        return Session(
            kind,
            tuple(
                Agent(name, tuple(_step(*step) for step in steps), parent, after, False)
                for name, parent, after, steps in agents
            ),
        )
