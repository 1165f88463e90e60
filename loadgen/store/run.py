"""Reading a run folder into tables."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from loadgen.errors import BadInput
from loadgen.protocols.outcome import RESENT
from loadgen.store import folder
from loadgen.store.call import Call
from loadgen.store.job import Job

_BATCH = 10_000
_NUMBERS = (int, float, int | None, float | None)
_TYPES = {field.name: field.type for field in fields(Call)}
_DEFAULTS = {field.name: None if field.default is MISSING else field.default for field in fields(Call)}
_REQUIRED = {"session", "agent", "phase", "outcome", "start_s", "due_s", "duration_s"}
_DESCRIPTION = {"started": str, "command": str, "simulated": bool, "settings": dict, "server": dict, "versions": dict}
_DESCRIPTION |= {"sources": list, "warnings": list, "job": dict}
_PARTS = {
    "settings": ("target", "sim", "extra_body", "duration"),
    "server": ("url", "version", "fingerprint", "litellm"),
}
_EVENT_KEYS = {"window": {"start_s", "end_s"}, "stopped": {"reason"}, "client": {"span_s", "max_lag_s", "worker"}}


@dataclass(frozen=True)
class Run:
    path: Path
    description: dict[str, Any]  # run.json
    calls: pd.DataFrame  # in order of start; a missing number is NaN
    events: list[dict[str, Any]]
    samples: list[dict[str, Any]]
    damaged: Counter[str]  # unreadable lines, by file
    inconsistency: str | None = None  # where the files do not agree with each other, which of them is short

    @property
    def lost_chunks(self) -> bool:
        """Whether some output is missing from the folder, so that a silence in it may not be the server's."""
        return bool(self.damaged[folder.CHUNKS] or self.damaged[folder.CALLS] or self.inconsistency)

    @cached_property
    def job(self) -> Job:
        return Job.from_dict(self.description["job"])

    def event(self, name: str) -> dict[str, Any] | None:
        return next((event for event in self.events if event["event"] == name), None)

    def arrivals(self, calls: pd.DataFrame, batch: int = _BATCH) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Every output chunk of these calls, a batch of calls at a time: its call's position, and its run time."""
        for first in range(0, len(calls), batch):
            part = calls.iloc[first : first + batch]
            counts = part["chunks"].to_numpy(np.int64)
            if not counts.sum():
                continue
            owner = np.repeat(np.arange(len(part)), counts)
            places = np.arange(len(owner)) + (part["chunk_offset"].to_numpy(np.int64) - counts.cumsum() + counts)[owner]
            micros = np.memmap(self.path / folder.CHUNKS, "<u4", "r", shape=(places.max() + 1,))[places]
            yield first + owner, part["start_s"].to_numpy()[owner] + micros / 1e6


def _records(path: Path, required: set[str], damaged: Counter[str]) -> Iterator[dict[str, Any]]:
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                record = orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))
            except orjson.JSONDecodeError:
                record = None
            if isinstance(record, dict) and record.keys() >= required:
                yield record
            elif line.strip():
                damaged[path.name] += 1


def _column(name: str, values: tuple[Any, ...], seen: dict[Any, Any]) -> np.ndarray:
    if _TYPES[name] is bool:
        return np.array(values, bool)
    if _TYPES[name] in _NUMBERS:
        return np.array(values, float)
    if name == "joins":
        values = tuple(" ".join(names) if names else None for names in values)
    return np.array([seen.setdefault(value, value) for value in values], object)  # one copy of each string


def _table(records: Iterator[dict[str, Any]]) -> pd.DataFrame:
    seen: dict[Any, Any] = {}
    parts = {name: [_column(name, (), seen)] for name in _TYPES}
    row = itemgetter(*_TYPES)
    while batch := [row(r if r.keys() >= _TYPES.keys() else _DEFAULTS | r) for r in islice(records, _BATCH)]:
        for name, values in zip(_TYPES, zip(*batch, strict=True), strict=True):
            parts[name].append(_column(name, values, seen))
    order = np.argsort(np.concatenate(parts["start_s"]), kind="stable")
    columns = {name: np.concatenate(parts.pop(name))[order] for name in _TYPES}
    return pd.DataFrame({name: pd.Series(v, dtype=v.dtype, copy=False) for name, v in columns.items()}, copy=False)


def _lacking(description: dict[str, Any]) -> list[str]:
    lacking = [name for name, kind in _DESCRIPTION.items() if not isinstance(description.get(name), kind)]
    parts = (f"{name}.{key}" for name, keys in _PARTS.items() for key in keys if key not in description[name])
    return lacking or list(parts)


def _description(path: Path) -> dict[str, Any]:
    try:
        description = orjson.loads((path / folder.RUN).read_bytes().removeprefix(b"\xef\xbb\xbf"))
        if (version := description["format_version"]) > folder.FORMAT_VERSION:
            raise BadInput(f"{path} has format version {version}, which is newer than this loadgen. Upgrade loadgen.")
        if lacking := _lacking(description):
            raise BadInput(f"{path / folder.RUN} is damaged: it has no `{lacking[0]}`.")
        Job.from_dict(description["job"])
    except OSError as error:
        raise BadInput(f"{path} is not a run folder: cannot read {folder.RUN} ({error.strerror}).") from None
    except (ValueError, TypeError, KeyError):
        raise BadInput(f"{path / folder.RUN} is damaged, or was not written by loadgen.") from None
    return description


def _events(path: Path, damaged: Counter[str]) -> list[dict[str, Any]]:
    events = list(_records(path, {"event", "at_s"}, damaged))
    whole = [event for event in events if event.keys() >= _EVENT_KEYS.get(event["event"], set())]
    if len(whole) < len(events):
        damaged[path.name] += len(events) - len(whole)
    return whole


def _inconsistency(path: Path, calls: pd.DataFrame, stored_chunks: int, events: list[dict[str, Any]]) -> str | None:
    """A file that was cut at the end of a line shows no damage of its own."""
    if not (path / folder.CALLS).exists():
        return f"{folder.CALLS} is missing"
    finished = next((event for event in events if event["event"] == "finished"), {})
    written, found = finished.get("calls"), int((calls["phase"] != "probe").sum())
    if written is not None and found != written:
        return f"{folder.CALLS} has {found:,} calls, and the run wrote {written:,}"
    listed_chunks = int(calls["chunks"].sum())
    if listed_chunks < stored_chunks:
        return f"{folder.CALLS} lacks calls whose chunks are in {folder.CHUNKS}"
    if listed_chunks > stored_chunks:
        return f"{folder.CHUNKS} lacks chunks that {folder.CALLS} lists"
    if finished and not any(event["event"] == "window" for event in events) and calls["measured"].any():
        return f"{folder.EVENTS} lacks the measured window"
    return None


def load(path: Path) -> Run:
    """Lines that a kill or a full disk cut short are counted and left out."""
    path = path.parent if path.is_file() else path
    description, damaged = _description(path), Counter[str]()
    try:
        calls = _table(call for call in _records(path / folder.CALLS, _REQUIRED, damaged) if call["outcome"] != RESENT)
    except (TypeError, ValueError) as error:
        raise BadInput(f"{path / folder.CALLS} holds a value of the wrong type: {error}.") from None
    stored = (path / folder.CHUNKS).stat().st_size // 4 if (path / folder.CHUNKS).exists() else 0
    events = _events(path / folder.EVENTS, damaged)
    inconsistency = _inconsistency(path, calls, stored, events)
    if (lost := (calls["chunks"] > 0) & (calls["chunk_offset"] + calls["chunks"] > stored)).any():
        calls.loc[lost, "chunks"] = 0
        damaged[folder.CHUNKS] = int(lost.sum())
    samples = list(_records(path / folder.SAMPLES, {"source", "at_s"}, damaged))
    return Run(path, description, calls, events, samples, damaged, inconsistency)
