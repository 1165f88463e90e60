"""Typed records, and the JSON that they are stored as.

A record is a dataclass, and its fields are its JSON keys. The functions here declare the few exceptions.
"""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Unknown:
    """In place of a figure that could not be had. It is stored as null, with its reason under `missing`."""

    reason: str


def known(value: T | Unknown) -> T | None:
    """The value as a reader of the JSON would get it."""
    if isinstance(value, Unknown) or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value


def inlined(**options: Any) -> Any:
    """A field that holds a record or a map, whose keys are stored among those of its parent. None adds no key."""
    return field(metadata={"inlined": True}, **options)


def omitted_if_none(default: Any = None) -> Any:
    """A field whose key is left out, and not null, when it is None."""
    return field(default=default, metadata={"omitted_if_none": True})


def stored_as(key: str, **options: Any) -> Any:
    """A field whose key in a released format is not its name."""
    return field(metadata={"key": key}, **options)


def not_stored(**options: Any) -> Any:
    """A field that only the code uses."""
    return field(metadata={"not_stored": True}, **options)


def _entries(record: Any) -> dict[Any, Any]:
    if isinstance(record, dict):
        return record
    entries = {}
    for record_field in fields(record):
        declared = record_field.metadata
        value = getattr(record, record_field.name)
        if declared.get("not_stored") or (value is None and declared.get("omitted_if_none")):
            continue
        if not declared.get("inlined"):
            entries[declared.get("key", record_field.name)] = value
        elif value is not None:
            entries.update(_entries(value))
    return entries


def to_json(value: Any, missing: dict[str, str] | None = None, path: str = "") -> Any:
    """Plain JSON values. Each unknown becomes None, and its reason goes into `missing` under its dotted path.

    A class with a `stored_form` method is stored as what that returns.
    """
    if hasattr(value, "stored_form"):
        value = value.stored_form()
    if isinstance(value, Enum):
        value = value.value
    elif hasattr(value, "tolist"):  # a NumPy scalar or array
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        value = Unknown("it could not be computed from these records")
    if isinstance(value, Unknown):
        if missing is not None:
            missing[path] = value.reason
        return None
    prefix = f"{path}." if path else ""
    if isinstance(value, dict) or is_dataclass(value):
        return {str(key): to_json(item, missing, f"{prefix}{key}") for key, item in _entries(value).items()}
    if isinstance(value, list | tuple):
        return [to_json(item, missing, f"{prefix}{place}") for place, item in enumerate(value)]
    return value
