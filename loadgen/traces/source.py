"""From what a user names (a built-in, a profile, a trace or a folder of traces) to a Workload."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from loadgen.errors import BadInput
from loadgen.files import open_text
from loadgen.traces import weka
from loadgen.workload.library import builtin_names, load_profile, parse_profile
from loadgen.workload.workload import Workload

MAX_RECORD_CHARS = 256 << 20
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz")


def _whole(text: str, path: Path, first_line: int) -> Iterator[tuple[int, Any]]:
    """Values that span lines: pretty-printed objects, one after another, or an array."""
    decoder, position = json.JSONDecoder(), 0
    while position < len(text):
        line = first_line + text.count("\n", 0, position)
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise BadInput(f"{path}, line {first_line + error.lineno - 1}: not valid JSON: {error.msg}.") from None
        except RecursionError:
            raise BadInput(f"{path}, line {line}: the JSON is nested too deeply to be a trace.") from None
        yield line, value
        while position < len(text) and text[position] in " \t\n\x1a":
            position += 1


def _values(path: Path, skipped: Counter[str]) -> Iterator[tuple[int, Any]]:
    with open_text(path) as stream:
        number, read = 0, 0
        while line := stream.readline(MAX_RECORD_CHARS + 1):
            number += 1
            if not line.strip(" \t\n\x1a"):
                continue
            try:
                value = orjson.loads(line)
            except orjson.JSONDecodeError as error:
                rest = stream.read(max(0, MAX_RECORD_CHARS + 1 - len(line))) if not read else ""
                if len(line) + len(rest) > MAX_RECORD_CHARS:
                    raise BadInput(f"{path}, line {number}: a record is over {MAX_RECORD_CHARS >> 20} MiB.") from None
                if not read:
                    yield from _whole((line + rest).lstrip(), path, number)
                elif stream.read(4096).strip():
                    raise BadInput(f"{path}, line {number}: not valid JSON: {error.msg}.") from None
                else:
                    skipped["a cut last line"] += 1
                return
            read += 1
            yield number, value


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.name.lower().endswith(_SUFFIXES) and file.is_file())
    return sorted(file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts))


def read_trace(path: Path) -> Workload:
    sessions = []
    skipped: Counter[str] = Counter()
    for file in _files(path):
        for line, value in _values(file, skipped):
            for record in value if isinstance(value, list) else [value]:
                try:
                    if not weka.recognises(record):
                        raise ValueError("not a WEKA session, which is an object with a list of 'requests'")
                    if session := weka.read_session(record, skipped):
                        sessions.append(session)
                except ValueError as error:
                    raise BadInput(f"{file}, line {line}: {error}.") from None
    if not sessions:
        why = "; ".join(f"{reason} ({count})" for reason, count in skipped.items())
        raise BadInput(f"{path} holds no sessions. " + (f"Skipped: {why}." if why else "Give WEKA .json or .jsonl."))
    return Workload(path.resolve().name, recorded=tuple(sessions), skipped=dict(skipped))


def _is_trace(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() in (".yaml", ".yml"):
        return path.is_dir()
    with open_text(path) as stream:
        return path.name.lower().endswith(_SUFFIXES) or stream.read(4096).lstrip().startswith(("{", "["))


def load_workload(name: str, changes: dict[str, Any] | None = None) -> Workload:
    if name not in builtin_names() and _is_trace(path := Path(name).expanduser()):
        if changes:
            raise BadInput(f"--set changes a profile, and {name} is a trace. Leave --set out.")
        return read_trace(path)
    profile = load_profile(name, changes)
    return Workload(profile.name, profile)


def describe(workload: Workload, name: str) -> dict[str, Any]:
    """Enough for `restore` to give the same workload in another process."""
    if workload.profile:
        return {"name": workload.name, "profile": workload.profile.model_dump(mode="json")}
    trace = str(Path(name).expanduser())
    return {"name": workload.name, "trace": trace, "sessions": len(workload.recorded), "skipped": workload.skipped}


def restore(description: dict[str, Any]) -> Workload:
    if "trace" in description:
        return read_trace(Path(description["trace"]))
    return Workload(description["name"], parse_profile(description["profile"], description["name"]))
