"""What the reader of every format with a row for each call has in common."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from loadgen.traces.outputs import output_notes, replace_unknown
from loadgen.traces.resolution import coarse_times
from loadgen.traces.sessions import TableSessions
from loadgen.traces.table import Table
from loadgen.traces.times import Times
from loadgen.traces.values import Record
from loadgen.workload.session import Session
from loadgen.workload.workload import CoarseTrace, Sharing, Trace


@dataclass(frozen=True)
class Recording:
    sessions: Sequence[Session]
    trace: Trace


class Reader:
    """`add` takes one record, and raises ValueError with the reason to skip it.

    Each call gets a row in `table`, and one in `times`, which are read into the table after the last record.
    """

    name: ClassVar[str]
    columns: ClassVar[set[str]] = set()  # that tell it from the formats after it
    time_unit_s: ClassVar[float | None] = None  # where its times are offsets from its own start, and not dates
    block_tokens = 0  # of its ids; with none, sharing is inferred

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        self.skipped = skipped
        self.without_tag = without_tag
        self.table = Table()
        self.times = Times(self.time_unit_s)
        self.notes: list[str] = []
        self.estimated = 0
        self.files = 0

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return record.keys() >= cls.columns

    def begin(self, file: Path) -> None:
        self.times.begin(file)
        self.files += 1

    def add(self, record: Record, line: int) -> None:
        raise NotImplementedError

    def link(self) -> None:
        """After the last record: work out which calls repeat which."""
        for row, earlier, blocks in self.table.repeats() if self.block_tokens else ():
            self.table.link(row, earlier, blocks * self.block_tokens)

    def _set_times(self) -> bool:
        """Whether they are dates."""
        clock = self.times.clock()
        self.table.set_times(clock.start_s, clock.end_s)
        if clock.note:
            self.notes.append(clock.note)
        return clock.dated

    def _settle_outputs(self) -> None:
        table = self.table
        usual_tokens = replace_unknown(table.output, table.unknown_outputs)
        faults = Counter(unknown.fault for unknown in table.unknown_outputs.values())
        known = np.delete(np.frombuffer(table.output, np.int32), list(table.unknown_outputs))
        self.notes += output_notes(faults, len(table), int(np.count_nonzero(known <= 1)), usual_tokens)

    def finish(self) -> Recording | None:
        if not len(table := self.table):
            return None
        dated = self._set_times()
        first_rows = self.times.first_rows
        del self.times  # linking is when the most memory is in use
        self.link()
        self._settle_outputs()
        has_sessions = max(table.session) >= 0
        says_who_spoke = min(table.from_user) >= 0
        coarse = coarse_times(table, first_rows, dated)
        if coarse:
            self.notes.append(coarse.note(has_sessions))
        paused = not (coarse and coarse.hides_all_pauses)
        if not paused:
            table.forget_durations()
        kind = self.name.lower().replace(" ", "_")
        sessions = TableSessions(table, kind, not self.block_tokens, self.block_tokens or 1, paused)
        sharing = Sharing.RECORDED if self.block_tokens else Sharing.INFERRED if len(sessions) < len(table) else None
        origin_s = sessions.origin_s if dated else None
        trace = Trace(self.name, has_sessions, sharing, origin_s, self.estimated, tuple(self.notes))
        if coarse:
            trace = CoarseTrace(
                **vars(trace), cause=coarse.cause, shows_think_time=paused, shows_turns=paused or says_who_spoke
            )
        return Recording(sessions, trace)
