"""The sessions of a Table. Each is built when it is asked for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loadgen.traces.table import Table
from loadgen.traces.threads import RecordedCall, Thread, plan_agents, without_pauses
from loadgen.workload.session import Blocks, Session, StandIn

_OVERLAP_S = 0.25  # a log may stamp a call's end after the client has sent the next
_OPEN_THREADS = 32


class TableSessions(Sequence[Session]):
    """In order of their first calls. With `infer`, a call is taken to repeat the prompt of its agent's last one.

    Without `paused`, the times are too coarse to show pauses, or the order of calls that fall on the same one.
    """

    def __init__(self, table: Table, kind: str, infer: bool, block_tokens: int, paused: bool) -> None:
        self._paused = paused
        self._table, self._kind, self._infer, self._block_tokens = table, kind, infer, block_tokens
        start_s, session = np.frombuffer(table.start_s), np.frombuffer(table.session, np.int32)
        self.origin_s = float(start_s.min())
        self._rows: Any = range(len(table))
        self._firsts: Any = range(len(table) + 1)
        if session.max() >= 0:
            opened = np.full(session.max() + 2, np.inf)
            np.minimum.at(opened, session, start_s)
            keys: list[Any] = [start_s, session, np.where(session < 0, start_s, opened[session])]
            if not paused:
                keys.insert(0, self._order_within_ties(start_s))
            self._rows = np.lexsort(keys)
            ordered = session[self._rows]
            self._firsts = np.flatnonzero(np.r_[True, (ordered[1:] != ordered[:-1]) | (ordered[1:] < 0), True])
        elif (start_s[1:] < start_s[:-1]).any():
            self._rows = np.argsort(start_s, kind="stable")

    @staticmethod
    def _order_within_ties(start_s: Any) -> Any:
        """The order of the file, which is backwards where it has the newest call first."""
        rows = np.arange(len(start_s), dtype=float)
        return -rows if (start_s[1:] <= start_s[:-1]).all() and start_s[-1] < start_s[0] else rows

    def __len__(self) -> int:
        return len(self._firsts) - 1

    def _end_s(self, row: int) -> float:
        return self._table.start_s[row] + (0.0 if math.isnan(took_s := self._table.duration_s[row]) else took_s)

    def _follows(self, row: int, last: int) -> bool:
        table = self._table
        return table.start_s[row] >= max(self._end_s(last) - _OVERLAP_S, (table.start_s[last] + self._end_s(last)) / 2)

    def _repeated(self, row: int, last: int) -> int:
        """How much of `last` this call seems to repeat."""
        table = self._table
        if not self._infer:
            return table.shared[row] if table.earlier and table.earlier[row] == last else 0
        return table.prompt[last] if table.prompt[row] >= table.prompt[last] else max(0, table.cached[row])

    def _threads(self, rows: list[int]) -> list[list[int]]:
        """Where agents are not named, a call joins the idle thread that it repeats most of, or starts a new one."""
        table, named = self._table, dict[int, list[int]]()
        if table.agent[rows[0]] >= 0:
            for row in rows:
                named.setdefault(table.agent[row], []).append(row)
            return sorted(named.values(), key=lambda thread: table.agent[thread[0]] != table.root)
        threads: list[list[int]] = []
        for row in rows:
            idle = (thread for thread in threads[:1] + threads[1:][-_OPEN_THREADS:] if self._follows(row, thread[-1]))
            fitting = [t for t in idle if 2 * self._repeated(row, t[-1]) > table.prompt[t[-1]]]
            if self._infer:  # once the root has gone on, only a cache hit shows that a subagent had not finished
                root_s = table.start_s[threads[0][-1]] if threads else 0.0
                fitting = [
                    t for t in fitting if self._end_s(t[-1]) >= root_s or 2 * table.cached[row] > table.prompt[t[-1]]
                ]
            if thread := max(fitting, key=lambda thread: self._repeated(row, thread[-1]), default=None):
                thread.append(row)
            else:
                threads.append([row])
        main, subagents = threads[0], []
        for thread in threads[1:]:  # one that begins after the root's last call is the root, with a new history
            if self._follows(thread[0], main[-1]):
                main += thread
            else:
                subagents.append(thread)
        return [main, *subagents]

    def _runs(self, row: int, links: dict[int, tuple[int, int]]) -> tuple[list[int], list[int], int]:
        """A prompt as runs of text: the rows that first sent them, where each ends, and what is not its own."""
        table, rows, ends, end, shared = self._table, [], [], self._table.prompt[row], -1
        while end:
            earlier, start = (table.earlier[row], table.shared[row]) if table.earlier else links.get(row, (-1, 0))
            shared = start if shared < 0 else shared
            if end > start:
                rows.append(row)
                ends.append(end)
            row, end = earlier, min(end, start)
        return rows[::-1] or [row], ends[::-1] or [0], max(shared, 0)

    def _thread(self, rows: list[int]) -> Thread:
        table, calls, links = self._table, [], {}
        for last, row in zip([-1, *rows], rows, strict=False):
            if self._infer and last >= 0:
                links[row] = (last, min(self._repeated(row, last), table.prompt[last]))
            ids, ends, shared = self._runs(row, links)
            at_s, took_s, cached = table.start_s[row] - self.origin_s, table.duration_s[row], table.cached[row]
            whole = shared - shared % self._block_tokens
            seen = (None if math.isnan(took_s) else took_s, None if cached < 0 else cached)
            blocks = Blocks(ids, 1.0, at_s, ends, whole, self._infer, *seen)
            spoke = None if table.from_user[row] < 0 else bool(table.from_user[row])
            if not self._paused:  # then a gap is no sign that the user spoke
                spoke = bool(spoke)
            output = StandIn(table.output[row]) if row in table.unknown_outputs else table.output[row]
            calls.append(RecordedCall(at_s, self._end_s(row) - self.origin_s, table.prompt[row], output, blocks, spoke))
        return Thread(calls, calls[0].start_s)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        index = range(len(self))[index]
        rows = [int(row) for row in self._rows[self._firsts[index] : self._firsts[index + 1]]]
        root, *children = map(self._thread, self._threads(rows) if rows[1:] else [rows])
        root.children = children
        session = Session(self._kind, plan_agents(root))
        return session if self._paused else without_pauses(session)
