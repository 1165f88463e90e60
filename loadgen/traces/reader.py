"""What the reader of every format with a row for each call has in common."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from loadgen.traces.sessions import TableSessions
from loadgen.traces.table import Table
from loadgen.traces.values import Dates, Record
from loadgen.workload.session import Session
from loadgen.workload.workload import Trace


class Reader:
    """`add` takes one record, and raises ValueError with the reason to skip it."""

    name: ClassVar[str]
    columns: ClassVar[set[str]]  # that tell it from the formats after it
    dated: ClassVar[bool] = True
    block_tokens = 0  # of its ids; with none, sharing is inferred

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        self.table, self.skipped, self.without_tag, self.dates = Table(), skipped, without_tag, Dates()
        self.notes: list[str] = []
        self.estimated, self.files = 0, 0

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return record.keys() >= cls.columns

    def begin(self, file: Path) -> None:
        self.dates, self.files = Dates(), self.files + 1

    def add(self, record: Record) -> None:
        raise NotImplementedError

    def link(self) -> None:
        """After the last record: work out which calls repeat which."""
        for row, earlier, blocks in self.table.repeats() if self.block_tokens else ():
            self.table.link(row, earlier, blocks * self.block_tokens)

    def finish(self) -> tuple[Sequence[Session], Trace | None]:
        self.link()
        if not len(table := self.table):
            return (), None
        kind, named = self.name.lower().replace(" ", "_"), max(table.session) >= 0
        sessions = TableSessions(table, kind, not self.block_tokens, self.block_tokens or 1)
        sharing = "recorded" if self.block_tokens else "inferred" if len(sessions) < len(table) else None
        origin_s = sessions.origin_s if self.dated else None
        return sessions, Trace(self.name, named, sharing, origin_s, self.estimated, tuple(self.notes))
