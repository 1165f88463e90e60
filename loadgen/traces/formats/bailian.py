"""Alibaba's Bailian traces: Mooncake's columns, and the call that each one follows."""

from collections import Counter

from loadgen.traces import values
from loadgen.traces.formats.mooncake import Mooncake, read_hashed_call
from loadgen.traces.table_reader import TableReader
from loadgen.traces.values import Record
from loadgen.workload.session import MAIN

_NO_PARENT = ("-1", "None")


def _chat_id(record: Record, name: str) -> str:
    """A table's export may have made it a float."""
    return str(values.cell(record, name)).removesuffix(".0")


class Bailian(TableReader):
    """A session is a chain of parents. One whose first calls are missing starts where the file picks it up."""

    name = "Bailian"
    columns = Mooncake.columns | {"chatid"}
    time_unit_s = 1.0
    block_tokens = 16

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        super().__init__(skipped, without_tag)
        self._rows: dict[str, int] = {}  # by chat
        self._parents: dict[int, str] = {}  # by row

    def add(self, record: Record, line: int) -> None:
        call = read_hashed_call(record, self.block_tokens)
        parent_id = _chat_id(record, "parent_chat_id")
        chat = f"{self.files} {_chat_id(record, 'chat_id')}"  # ids start again in each file
        parent = None if parent_id in _NO_PARENT else f"{self.files} {parent_id}"
        # With a parent that has been read, `link` finds the session. One that never comes names it.
        session = None if parent in self._rows else parent or chat
        row = self.table.add(
            call.prompt_tokens,
            call.output_tokens,
            session=session,
            agent=MAIN,
            from_user=True,
            block_ids=call.block_ids,
            id_scope=self.files,
        )
        self.times.add(line, call.start)
        self._rows[chat] = row
        if parent:
            self._parents[row] = parent

    def link(self) -> None:
        table = self.table
        for row in sorted(self._parents, key=lambda row: table.start_s[row]):
            parent_row = self._rows.get(self._parents[row])
            if parent_row is not None:
                table.session[row] = table.session[parent_row]
        super().link()
