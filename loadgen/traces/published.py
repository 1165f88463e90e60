"""Published traces with a row for each call: Bailian, Mooncake, Azure and BurstGPT."""

import re
from collections import Counter

from loadgen.traces import values
from loadgen.traces.reader import Reader
from loadgen.traces.times import read_offset, read_stamp
from loadgen.traces.values import Record


def _lengths(record: Record, prompt: str, output: str) -> tuple[int, int]:
    if not (tokens := values.tokens(record, prompt)):
        raise ValueError("a prompt of 0 tokens")
    return tokens, values.tokens(record, output)


def _ids(record: Record, prompt: int, block_tokens: int) -> list[int]:
    if len(ids := values.block_ids(record, "hash_ids")) > 2 * (prompt // block_tokens + 1):
        raise values.Ambiguous(f"{len(ids):,} ids for {prompt:,} tokens, where this format's blocks are {block_tokens}")
    return ids


class Mooncake(Reader):
    name = "Mooncake"
    time_unit_s = 0.001
    block_tokens = 512
    columns = {"timestamp", "inputlength", "outputlength", "hashids"}

    def add(self, record: Record, line: int) -> None:
        start = read_offset(record, "timestamp")
        lengths = _lengths(record, "input_length", "output_length")
        self.table.add(*lengths, ids=_ids(record, lengths[0], self.block_tokens), id_scope=self.files)
        self.times.add(line, start)


class Bailian(Reader):
    """A session is a chain of parents. One whose first calls are missing starts where the file picks it up."""

    name = "Bailian"
    time_unit_s = 1.0
    block_tokens = 16
    columns = Mooncake.columns | {"chatid"}

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        super().__init__(skipped, without_tag)
        self._rows: dict[str, int] = {}
        self._orphans: list[tuple[int, str]] = []

    def add(self, record: Record, line: int) -> None:
        start = read_offset(record, "timestamp")
        lengths = _lengths(record, "input_length", "output_length")
        chat, parent = (str(values.given(record, name)).removesuffix(".0") for name in ("chat_id", "parent_chat_id"))
        ids, first = _ids(record, lengths[0], self.block_tokens), parent in ("-1", "None")
        chat, parent = f"{self.files} {chat}", f"{self.files} {parent}"  # ids start again in each file
        root = chat if first else None if parent in self._rows else parent
        row = self._rows[chat] = self.table.add(
            *lengths, session=root, agent="main", from_user=True, ids=ids, id_scope=self.files
        )
        self.times.add(line, start)
        self._orphans += [] if first else [(row, parent)]

    def link(self) -> None:
        table = self.table
        for row, parent in sorted(self._orphans, key=lambda pair: table.start_s[pair[0]]):
            if parent in self._rows:
                table.session[row] = table.session[self._rows[parent]]
        super().link()


class Azure(Reader):
    name = "Azure"
    columns = {"timestamp", "contexttokens", "generatedtokens"}

    def add(self, record: Record, line: int) -> None:
        start = read_stamp(record, "TIMESTAMP")
        self.table.add(*_lengths(record, "ContextTokens", "GeneratedTokens"))
        self.times.add(line, start)


class BurstGpt(Reader):
    """A failed call has no response tokens, and may have no request tokens. It was made, so it counts."""

    name = "BurstGPT"
    time_unit_s = 1.0
    columns = {"timestamp", "requesttokens", "responsetokens"}
    _last_start = 0.0

    def add(self, record: Record, line: int) -> None:
        lengths = values.tokens(record, "Request tokens"), values.tokens(record, "Response tokens")
        took_s = values.number(record, "Elapsed time") if values.given(record, "Elapsed time") else None
        session = str(named) if (named := values.given(record, "Session ID")) is not None else None
        start = read_offset(record, "Timestamp")
        text = str(values.given(record, "Timestamp"))
        if start.value < self._last_start / 100 and re.fullmatch(r"[1-9]\.\d{3}", text):
            raise values.Ambiguous(f"in 'Timestamp', the point of {text} seems to mark thousands. Save plain numbers")
        self.table.add(*lengths, duration_s=took_s, session=session, agent="main", from_user=True)
        self.times.add(line, start)
        self._last_start = start.value
