"""Reading a trace of any format, from a file or a folder. The content says which format it is."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from loadgen.errors import BadInput
from loadgen.traces import values
from loadgen.traces.claude_code import ClaudeCode
from loadgen.traces.limits import Allowance, TooLarge
from loadgen.traces.own import CAPTURE, Capture, RunFolder
from loadgen.traces.published import Azure, Bailian, BurstGpt, Mooncake
from loadgen.traces.reader import Reader
from loadgen.traces.records import records
from loadgen.traces.spend_logs import SpendLogs, is_aggregate
from loadgen.traces.values import Record, Row
from loadgen.traces.weka import Weka
from loadgen.workload.workload import Workload

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_RECOGNISED_WITHIN = 20  # records
_NOT_A_TRACE = (
    "not a WEKA, Mooncake, Bailian, Azure, BurstGPT, Claude Code or LiteLLM_SpendLogs trace, nor a run or a capture "
    "of ours. A table needs its header row (psql: CSV HEADER)"
)


_READERS = (Weka, Bailian, Mooncake, Azure, BurstGpt, Capture, RunFolder, SpendLogs, ClaudeCode)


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


def _refusal(file: Path, row: Row) -> BadInput:
    if is_aggregate(row.record):
        return BadInput(f"{file} holds daily totals, not calls. Ask /spend/logs again with summarize=false.")
    return BadInput(f"{file}, line {row.line}: {_NOT_A_TRACE}.")


def _feed(reader: Reader, file: Path, rows: Iterator[Row]) -> None:
    reader.begin(file)
    for row in rows:
        try:
            reader.add(row.record, row.line)
        except ValueError as reason:
            reader.skipped[str(reason)] += 1
        except (values.Ambiguous, TooLarge) as cause:
            raise BadInput(f"{file}, line {row.line}: {cause}.") from None


def read_trace(path: Path, without_tag: str | None = None) -> Workload:
    """`without_tag` leaves out the calls that carry it."""
    skipped = Counter[str]()
    allowance = Allowance()
    reader: Reader | None = None
    refusal: BadInput | None = None
    for file in _files(path):
        rows = records(file, _format, skipped, allowance)
        opening: list[Row] = []
        kind = None
        for row in islice(rows, _RECOGNISED_WITHIN):
            opening.append(row)
            if kind := _format(row.record):
                break
            refusal = refusal or _refusal(file, row)
        if not kind:
            skipped.update(["a file that is not a trace"] if opening else [])
            rows.close()
            continue
        if reader and not isinstance(reader, kind):
            raise BadInput(f"{file} is a {kind.name} trace, and the files before it are {reader.name}. Give one kind.")
        reader = reader or kind(skipped, without_tag)
        _feed(reader, file, chain(opening, rows))
    if refusal and not reader:
        raise refusal
    recording = reader.finish() if reader else None
    if not recording:
        why = "; ".join(f"{reason} ({count})" for reason, count in skipped.items())
        raise BadInput(f"{path} holds no sessions." + (f" Skipped: {why}." if why else ""))
    return Workload(path.resolve().name, recorded=recording.sessions, skipped=dict(skipped), trace=recording.trace)
