"""Reading a trace of any format, from a file or a folder. The content says which format it is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from loadgen.errors import BadInput
from loadgen.traces import values, weka
from loadgen.traces.claude_code import ClaudeCode
from loadgen.traces.own import CAPTURE, Capture, RunFolder
from loadgen.traces.published import Azure, Bailian, BurstGpt, Mooncake
from loadgen.traces.reader import Reader
from loadgen.traces.records import Numbered, records
from loadgen.traces.spend_logs import SpendLogs, is_aggregate
from loadgen.traces.values import Record
from loadgen.workload.session import Session
from loadgen.workload.workload import Trace, Workload

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_RECOGNISED_WITHIN = 20  # records
_NOT_A_TRACE = (
    "not a WEKA, Mooncake, Bailian, Azure, BurstGPT, Claude Code or LiteLLM_SpendLogs trace, nor a run or a capture "
    "of ours. A table needs its header row (psql: CSV HEADER)"
)


class _Weka(Reader):
    name = "WEKA"

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        super().__init__(skipped, without_tag)
        self._sessions: list[Session] = []

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return weka.recognises(record)

    def add(self, record: Record) -> None:
        if not weka.recognises(record):
            raise ValueError("not a session, which has a list of 'requests'")
        if session := weka.read_session(record, self.skipped):
            self._sessions.append(session)

    def finish(self) -> tuple[Sequence[Session], Trace | None]:
        return tuple(self._sessions), Trace(self.name, True, "recorded", common_clock=False)


_READERS = (_Weka, Bailian, Mooncake, Azure, BurstGpt, Capture, RunFolder, SpendLogs, ClaudeCode)


def _format(record: Record) -> type[Reader] | None:
    return next((reader for reader in _READERS if reader.recognises(record)), None)


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    try:
        inside = sorted(each for each in path.iterdir() if not each.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    captures = [each for each in inside if each.name.removesuffix(".gz") == CAPTURE]
    calls = [each for each in inside if each.name.removesuffix(".gz") == "calls.jsonl" and path / "run.json" in inside]
    if (captures and path / "primary" in inside) or (captures and path / "shadow" in inside) or calls:
        inside = captures or calls
    for each in inside:
        if (each.is_dir() and not each.is_symlink()) or each.name.lower().removesuffix(".gz").endswith(_SUFFIXES):
            yield from _files(each)


def _rows(numbered: Numbered) -> Iterator[tuple[int, Record]]:
    """A page of /spend/logs/v2 has its rows under `data`."""
    for line, value in numbered:
        record = values.fields(value) if isinstance(value, dict) else {}
        if isinstance(page := record.get("data", value), list) and "type" not in record:
            yield from ((line, values.fields(row)) for row in page)
        else:
            yield line, record


def _refusal(file: Path, line: int, record: Record) -> BadInput:
    if is_aggregate(record):
        return BadInput(f"{file} holds daily totals, not calls. Ask /spend/logs again with summarize=false.")
    return BadInput(f"{file}, line {line}: {_NOT_A_TRACE}.")


def _feed(reader: Reader, file: Path, rows: Iterator[tuple[int, Record]]) -> None:
    reader.begin(file)
    line: Any = None
    try:
        for line, record in rows:  # noqa: B007
            try:
                reader.add(record)
            except ValueError as reason:
                reader.skipped[str(reason)] += 1
    except values.Ambiguous as cause:
        raise BadInput(f"{file}, line {line}: {cause}.") from None


def read_trace(path: Path, without_tag: str | None = None) -> Workload:
    """`without_tag` leaves out the calls that carry it."""
    skipped, reader, refusal = Counter[str](), None, None
    for file in _files(path):
        rows = _rows(records(file, _format, skipped))
        opening, kind = [], None
        for row in islice(rows, _RECOGNISED_WITHIN):
            opening.append(row)
            if kind := _format(row[1]):
                break
        if not kind:
            refusal = refusal or (_refusal(file, *opening[0]) if opening else None)
            skipped.update(["a file that is not a trace"] if opening else [])
            continue
        if reader and not isinstance(reader, kind):
            raise BadInput(f"{file} is a {kind.name} trace, and the files before it are {reader.name}. Give one kind.")
        _feed(reader := reader or kind(skipped, without_tag), file, chain(opening, rows))
    if refusal and not reader:
        raise refusal
    sessions, trace = reader.finish() if reader else ((), None)
    if not sessions:
        why = "; ".join(f"{reason} ({count})" for reason, count in skipped.items())
        raise BadInput(f"{path} holds no sessions." + (f" Skipped: {why}." if why else ""))
    return Workload(path.resolve().name, recorded=sessions, skipped=dict(skipped), trace=trace)
