"""The values of a trace's rows, as programs and spreadsheets write them. A ValueError is a reason to skip the row."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import orjson

from loadgen.workload.distribution import MAX_TOKENS

Record = dict[str, Any]
_EMPTY = (None, "", "\\N", "NULL", "null", "None")
_GROUPED = re.compile(r"\d{1,3}([,. '\u00a0\u202f]\d{3})+")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d{2,4}\b")
_SPREADSHEET_DAYS, _SPREADSHEET_1970 = (20_000, 80_000), 25_569


class Ambiguous(Exception):
    """A value that can be read in two ways. Reading stops, since a guess would give wrong figures."""


@lru_cache(maxsize=4096)
def column(name: str) -> str:
    """A key without its case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def given(record: Record, name: str) -> Any:
    value = record.get(column(name))
    value = value.strip() if isinstance(value, str) else value
    return None if value in _EMPTY else value


def _float(value: Any, name: str) -> float:
    if value is None:
        raise ValueError(f"no '{name}'")
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not 0 <= number < math.inf:
        raise ValueError(f"'{name}' is not a number of 0 or more")
    return number


def number(record: Record, name: str) -> float:
    if isinstance(value := given(record, name), str) and not value.isdigit():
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
    grouped = isinstance(value, str) and not value.isdigit() and _GROUPED.fullmatch(value)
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
    value = nested(value)
    return {column(name): item for name, item in value.items()} if isinstance(value, dict) else {}


class Dates:
    """Dates of one file, as Unix time. With no offset they are UTC. One clear date settles day against month."""

    def __init__(self) -> None:
        self._day_first: bool | None = None

    def read(self, record: Record, name: str) -> float:
        if (value := given(record, name)) is None:
            raise ValueError(f"no '{name}'")
        if not isinstance(value, str) or re.fullmatch(r"[\d.,]+", value):
            moment = number(record, name)
            if _SPREADSHEET_DAYS[0] < moment < _SPREADSHEET_DAYS[1]:
                return (moment - _SPREADSHEET_1970) * 86400
            while moment > 1e11:  # milli-, micro- or nanoseconds
                moment /= 1000
            return moment
        try:
            date = datetime.fromisoformat(value)
        except ValueError:
            date = self._spelled(value[:80], name)
        return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()

    def _spelled(self, text: str, name: str) -> datetime:
        from dateutil import parser

        def zone(label: str | None, offset: int | None) -> int | None:
            if label and offset is None:
                raise Ambiguous(f"'{name}' is in the zone {label}, which has no fixed offset. Save it in UTC")
            return offset

        if parts := _DAY_AND_MONTH.match(text):
            first, second = int(parts[1]), int(parts[3])
            if max(first, second) > 12 or parts[2] == ".":
                self._day_first = first > 12 or second <= 12
            elif first != second and self._day_first is None:
                raise Ambiguous(f"in '{name}', {parts[0]} may give the day or the month first. Save it as YYYY-MM-DD")
        try:
            date = parser.parse(text, default=datetime(1, 1, 1), dayfirst=bool(parts and self._day_first), tzinfos=zone)
        except (ValueError, OverflowError):
            raise ValueError(f"'{name}' is not a date") from None
        if date.year == 1:
            raise Ambiguous(f"'{name}' has a time and no date, as when a spreadsheet cut it. Export it again")
        return date
