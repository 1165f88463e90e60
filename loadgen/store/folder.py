"""Writing a run folder. Raw files are only appended to, unbuffered, so whatever ends the run leaves them readable."""

import math
import os
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import repeat
from operator import mul
from pathlib import Path
from typing import Any

import orjson

from loadgen.errors import BadInput
from loadgen.store.call import Call
from loadgen.store.lines import BOM

FORMAT_VERSION = 1

RUN = "run.json"
CALLS = "calls.jsonl"
CHUNKS = "chunks.bin"
EVENTS = "events.jsonl"
SAMPLES = "samples.jsonl"
SUMMARY = "summary.json"

CHUNK_BYTES = 4  # of one entry of chunks.bin
_MAX_CHUNK_S = ((1 << 32) - 1) / 1e6  # the latest time that an entry can hold


def check_free(path: Path) -> None:
    """Refuse a folder that holds anything, or that could not be made."""
    try:
        if (path / RUN).exists():
            raise BadInput(f"--out {path} holds another run. Choose a new folder.")
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise BadInput(f"--out {path} is not an empty folder. Choose a new one.")
        nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    except OSError as error:
        raise BadInput(f"--out {path}: {error.strerror}. Choose another folder.") from error
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput(f"--out {path}: cannot write in {nearest}. Choose another folder.")


def read_object(file: Path) -> dict[str, Any] | None:
    """A file's JSON object, or None if it is absent or damaged."""
    try:
        content = orjson.loads(file.read_bytes().removeprefix(BOM))
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def pretty(data: Any) -> bytes:
    """JSON for a file that people may read."""
    return orjson.dumps(data, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def replace_file(path: Path, content: bytes) -> None:
    """Write a derived file whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_files(path: Path, contents: dict[str, bytes], what: str) -> None:
    """Derived files by name, in a folder that is made if need be."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            replace_file(path / name, content)
    except OSError as error:
        raise BadInput(f"Cannot write the {what} in {path}: {error.strerror}.") from error


def pack_chunks(times_s: Sequence[float]) -> bytes:
    """Arrival times as little-endian 32-bit microseconds from the send."""
    if times_s and not 0 <= times_s[0] <= times_s[-1] < _MAX_CHUNK_S:
        times_s = [min(max(0.0, at_s), _MAX_CHUNK_S - 1) for at_s in times_s]
    microseconds = map(math.floor, map(mul, times_s, repeat(1e6)))  # quicker than a comprehension
    return struct.pack(f"<{len(times_s)}I", *microseconds)


class Appender:
    """A file that is only added to, with no buffer of ours."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self.size = os.fstat(self._descriptor).st_size

    def write(self, data: bytes) -> None:
        while data:
            written = os.write(self._descriptor, data)
            self.size += written
            data = data[written:]

    def lines(self, records: Iterable[Any]) -> None:
        self.write(b"".join(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records))

    def close(self) -> None:
        os.close(self._descriptor)


class CallWriter:
    """The one writer of calls.jsonl and chunks.bin. Chunks go first, so no line points past their end."""

    def __init__(self, folder: Path) -> None:
        self._calls = Appender(folder / CALLS)
        self._chunks = Appender(folder / CHUNKS)

    def write_call(self, call: Call, chunk_times_s: Sequence[float]) -> None:
        """The times count from the call's start."""
        self.write([asdict(call)], pack_chunks(chunk_times_s))

    def write_calls(self, calls: list[Call], chunks: bytes) -> None:
        """`chunks` has those of each call in turn."""
        offset = self._chunks.size // CHUNK_BYTES
        self._chunks.write(chunks)
        for call in calls:
            call.chunk_offset = offset
            offset += call.chunks
        self._calls.lines(calls)

    def write(self, calls: list[dict[str, Any]], chunks: bytes) -> None:
        """A worker's batch. Its calls stay as the JSON that they came in, to spare the master's one core."""
        offset = self._chunks.size // CHUNK_BYTES
        self._chunks.write(chunks)
        for call in calls:
            call["chunk_offset"] = offset
            offset += call["chunks"]
            for name, value in call.items():
                if type(value) is float:
                    call[name] = round(value, 7)
        self._calls.lines(calls)

    def close(self) -> None:
        self._calls.close()
        self._chunks.close()
