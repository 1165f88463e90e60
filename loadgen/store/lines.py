"""Reading JSON that a kill, a full disk or an editor may have damaged, or that another release wrote."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, TypeVar

import orjson

BOM = b"\xef\xbb\xbf"  # editors on Windows put it before the first line

Record = TypeVar("Record")


def read_lines(path: Path, required_keys: set[str], damaged: Counter[str]) -> Iterator[dict[str, Any]]:
    """The whole lines of a JSON Lines file, which may be absent. The others are counted in `damaged`, by file name."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            try:
                record = orjson.loads(line.removeprefix(BOM))
            except orjson.JSONDecodeError:
                record = None
            if isinstance(record, dict) and record.keys() >= required_keys:
                yield record
            elif line.strip():
                damaged[path.name] += 1


def read_record(record_type: type[Record], stored: dict[str, Any], /, **converted: Any) -> Record:
    """A flat dataclass from its JSON. `converted` has the fields that are not taken as they are.

    Nothing is validated, so that a fault in a part that nobody reads does not close the folder. Other keys are
    ignored, and a key that is absent gives the field's default, or else None.
    """
    values = {}
    for field in fields(record_type):  # type: ignore[arg-type]
        key = field.metadata.get("key", field.name)
        if key in stored:
            values[field.name] = stored[key]
        elif field.default is MISSING and field.default_factory is MISSING:
            values[field.name] = None
    return record_type(**values | converted)


def read_records(record_type: type[Record], stored: Any) -> list[Record]:
    """The objects of a JSON list, which may be absent."""
    if not isinstance(stored, list):
        return []
    return [read_record(record_type, item) for item in stored if isinstance(item, dict)]
