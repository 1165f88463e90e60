"""The values of a trace's rows, as programs and spreadsheets write them. A ValueError is a reason to skip the row."""

import math
import re
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson

from loadgen.traces.limits import UNMEASURED_CHARS, check_json_column
from loadgen.workload.distribution import MAX_TOKENS

Record = dict[str, Any]
_EMPTY = {"", "\\N", "NULL", "null", "None"}
_GROUPED = re.compile(r"\d{1,3}([,. '\u00a0\u202f]\d{3})+")
_MAX_FIELDS = 20_000
_MAX_NAME_CHARS = 128
_MAX_NUMBER_CHARS = 400


@dataclass(slots=True)
class Row:
    """Whoever gave it may empty `record` once the next row is asked for, so as not to hold two large ones."""

    line: int
    record: Record


class Ambiguous(Exception):
    """A value that can be read in two ways. Reading stops, since a guess would give wrong figures."""


@lru_cache(maxsize=4096)
def column(name: str) -> str:
    """A key without its case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def given(record: Record, name: str) -> Any:
    value = record.get(column(name))
    if not isinstance(value, str):
        return value
    value = value.strip()
    return None if value in _EMPTY else value


def _float(value: Any, name: str) -> float:
    if value is None:
        raise ValueError(f"no '{name}'")
    try:
        number = math.nan if isinstance(value, str) and len(value) > _MAX_NUMBER_CHARS else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not 0 <= number < math.inf:
        raise ValueError(f"'{name}' is not a number of 0 or more")
    return number


def number(record: Record, name: str) -> float:
    value = given(record, name)
    if type(value) in (int, float) and 0 <= value < sys.float_info.max:
        return float(value)
    if isinstance(value, str) and len(value) <= _MAX_NUMBER_CHARS and not value.isdigit():
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", value):
            raise Ambiguous(f"in '{name}', the comma of {value} may mark thousands or decimals. Save it with a point")
        value = re.sub(r"[ '\u00a0\u202f]", "", value)
        if re.fullmatch(r"[\d.]+,\d+", value):
            value = value.replace(".", "").replace(",", ".")
        value = value.replace("," if value.count(".") < 2 else ".", "")
    return _float(value, name)


def tokens(record: Record, name: str) -> int:
    """A count is whole, so a separator before three digits marks thousands."""
    if type(value := given(record, name)) is int and 0 <= value <= MAX_TOKENS:
        return value
    grouped = isinstance(value, str) and not value.isdigit() and _GROUPED.fullmatch(value[:_MAX_NUMBER_CHARS])
    if grouped and not (value.endswith(".000") and len(value) < 8 and value.count(".") == 1):
        count = float(re.sub(r"\D", "", value))
    elif grouped:
        raise Ambiguous(f"in '{name}', the point of {value} may mark thousands or decimals. Save plain numbers")
    else:
        count = number(record, name)
    if count > MAX_TOKENS or count % 1:
        raise ValueError(f"'{name}' is not a whole number up to {MAX_TOKENS:,}")
    return int(count)


def nested(value: Any) -> Any:
    """A JSON column, which an export may have turned into text, even twice. None where it is empty or cut short."""
    for _ in range(2):
        if isinstance(value, str):
            if len(value) > UNMEASURED_CHARS:
                check_json_column(value)
            try:
                value = orjson.loads(value)
            except orjson.JSONDecodeError:
                if "\\\\" not in value:
                    return None
                value = value.replace("\\\\", "\\")  # as COPY's text format doubles them
    return None if isinstance(value, str) else value


def block_ids(record: Record, name: str) -> list[int]:
    try:
        if isinstance(ids := nested(given(record, name)), list):
            return list(map(int, ids))
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"'{name}' is not a list of integers")


def fields(value: Any) -> Record:
    """An object's values by their columns' names. One with more keys than any table has columns is no record."""
    if isinstance(value, str):
        value = nested(value)
    if not isinstance(value, dict) or len(value) > _MAX_FIELDS:
        return {}
    return {column(name[:_MAX_NAME_CHARS]): item for name, item in value.items()}
