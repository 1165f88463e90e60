"""The times of a trace. Each is noted as it was written, and all are read one way once the last has been seen."""

import math
import re
from array import array
from bisect import bisect
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum
from pathlib import Path

import numpy as np

from loadgen.errors import BadInput
from loadgen.traces import values
from loadgen.traces.time_numbers import Floats, Unreadable, read_numbers
from loadgen.traces.values import Ambiguous, Record

_MAX_CHARS = 80
_NUMBER = re.compile(r"[\d.,]+([eE]\+?\d+)?")
_GROUPED_NUMBER = re.compile(r"\d{1,3}([ '\u00a0\u202f]\d{3})+([.,]\d+)?")
# With 14, 17, 20 or 23 digits, Unix time in any unit would be after the year 2600.
_COMPACT = re.compile(r"(20\d{6})(\d{6})(?:[.,](\d+)|((?:\d{3}){0,3}))(Z|[+-]\d\d:?\d\d)?")
_DAY_AND_MONTH = re.compile(r"(?:^|(?<=\s)(?=\S{3,5}[/.-]\d{4}\b))(\d\d?)([/.-])(\d\d?)\2\d{2,4}\b")
_LEAST_COMPACT = 2e13


class Spelling(IntEnum):
    ABSENT = 0
    NUMBER = 1
    DATE = 2  # that reads only one way
    DAY_FIRST = 3  # 13/02/2026
    MONTH_FIRST = 4  # 02/13/2026
    EITHER = 5  # 01/02/2026
    EITHER_DOTTED = 6  # 01.02.2026, which has the day first unless other dates show otherwise


@dataclass(slots=True)
class Stamp:
    """One time as it was written."""

    value: float  # a number as it stands, or a date as Unix time, with the month first where it could be either
    spelling: Spelling
    day_first_s: float | None = None  # the other reading of such a date


_ABSENT = Stamp(math.nan, Spelling.ABSENT)


def _unix_s(date: datetime) -> float:
    return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()


def _compact(text: str, name: str) -> Stamp | None:
    if not (parts := _COMPACT.fullmatch(text)):
        return None
    fraction = parts[3] or parts[4] or "0"
    try:
        date = datetime.fromisoformat(f"{parts[1]}T{parts[2]}.{fraction}{parts[5] or ''}")
    except ValueError:
        raise Ambiguous(
            f"in '{name}', {text} is neither YYYYMMDDhhmmss nor Unix time, as when a spreadsheet rounded it. "
            "Export it again"
        ) from None
    return Stamp(_unix_s(date), Spelling.DATE)


def _number(record: Record, name: str, written: object) -> Stamp:
    number = values.number(record, name)
    if number < _LEAST_COMPACT:
        return Stamp(number, Spelling.NUMBER)
    return _compact(str(written), name) or _compact(f"{number:.0f}", name) or Stamp(number, Spelling.NUMBER)


def _spelled(text: str, name: str) -> Stamp:
    from dateutil import parser

    def zone(label: str | None, offset: int | None) -> int | None:
        if label and offset is None:
            raise Ambiguous(f"'{name}' is in the zone {label}, which has no fixed offset. Save it in UTC")
        return offset

    try:
        date = parser.parse(text, default=datetime(1, 1, 1), tzinfos=zone)
    except (ValueError, OverflowError):
        raise ValueError(f"'{name}' is not a date") from None
    if date.year == 1:
        raise Ambiguous(f"'{name}' has a time and no date, as when a spreadsheet cut it. Export it again")
    parts = _DAY_AND_MONTH.search(text)
    if not parts or date.day == date.month:
        return Stamp(_unix_s(date), Spelling.DATE)
    if int(parts[1]) > 12 or date.day > 12:
        return Stamp(_unix_s(date), Spelling.DAY_FIRST if int(parts[1]) > 12 else Spelling.MONTH_FIRST)
    swapped = date.replace(month=date.day, day=date.month)
    return Stamp(_unix_s(date), Spelling.EITHER_DOTTED if parts[2] == "." else Spelling.EITHER, _unix_s(swapped))


def read_stamp(record: Record, name: str) -> Stamp:
    """A date or a number. A date with no offset is UTC."""
    written = values.given(record, name)
    if not isinstance(written, str) or _NUMBER.fullmatch(written):
        return _number(record, name, written)
    text = written[:_MAX_CHARS]
    if stamp := _compact(text, name):
        return stamp
    try:
        return Stamp(_unix_s(datetime.fromisoformat(text)), Spelling.DATE)
    except ValueError:
        return _number(record, name, written) if _GROUPED_NUMBER.fullmatch(text) else _spelled(text, name)


def read_offset(record: Record, name: str) -> Stamp:
    """Of a format whose times are numbers."""
    return _number(record, name, record.get(values.column(name)))


class _Column:
    def __init__(self) -> None:
        self.values = array("d")
        self.spellings = array("b")
        self.day_first_s: dict[int, float] = {}

    def append(self, stamp: Stamp) -> None:
        if stamp.day_first_s is not None:
            self.day_first_s[len(self.values)] = stamp.day_first_s
        self.values.append(stamp.value)
        self.spellings.append(stamp.spelling)

    def fill_to(self, rows: int) -> None:
        while len(self.values) < rows:
            self.append(_ABSENT)

    def replace(self, row: int, stamp: Stamp) -> None:
        self.values[row] = stamp.value
        self.spellings[row] = stamp.spelling
        self.day_first_s.pop(row, None)
        if stamp.day_first_s is not None:
            self.day_first_s[row] = stamp.day_first_s


@dataclass(frozen=True)
class Clock:
    start_s: Floats  # of each row
    end_s: Floats | None  # NaN for a row that has none
    dated: bool  # they are Unix time, and not offsets from some start
    note: str | None  # of a reading that could not be certain


class Times:
    """When each row of a Table started and ended. `unit_s` is that of a format whose times are offsets."""

    def __init__(self, unit_s: float | None) -> None:
        self._unit_s = unit_s
        self._starts = _Column()
        self._ends = _Column()
        self._lines = array("I")
        self._files: list[Path] = []
        self.first_rows: list[int] = []  # of each file

    def begin(self, file: Path) -> None:
        self._files.append(file)
        self.first_rows.append(len(self._lines))

    def add(self, line: int, start: Stamp, end: Stamp | None = None) -> None:
        if end:
            self._ends.fill_to(len(self._lines))
            self._ends.append(end)
        self._starts.append(start)
        self._lines.append(line)

    def move_end(self, row: int, end: Stamp) -> None:
        self._ends.replace(row, end)

    def _where(self, place: int) -> str:
        row = place % len(self._lines)
        return f"{self._files[bisect(self.first_rows, row) - 1]}, line {self._lines[row]}"

    def clock(self) -> Clock:
        """Starts and ends are read together, as one row of a matrix each."""
        if self._ends.values:
            self._ends.fill_to(len(self._lines))
        columns = [column for column in (self._starts, self._ends) if column.values]
        times = np.array([np.frombuffer(column.values) for column in columns])
        spellings = np.array([np.frombuffer(column.spellings, np.int8) for column in columns])
        if any(column.day_first_s for column in columns) or (spellings == Spelling.DAY_FIRST).any():
            self._settle_day_and_month(times, spellings, columns)
        try:
            reading = read_numbers(times, spellings == Spelling.NUMBER, self._unit_s)
        except Unreadable as error:
            raise BadInput(f"{self._where(error.place)}: {error}.") from None
        return Clock(times[0], times[1] if len(columns) > 1 else None, reading.dated, reading.note)

    def _settle_day_and_month(self, times: Floats, spellings: np.ndarray, columns: list[_Column]) -> None:
        """The clear dates of a file settle its others. A file with none follows the rest of its folder."""
        orders = {Spelling.DAY_FIRST, Spelling.MONTH_FIRST}
        folder_orders = orders.intersection(np.unique(spellings).tolist())
        for first, stop in zip(self.first_rows, [*self.first_rows[1:], len(self._lines)], strict=True):
            own = spellings[:, first:stop]
            rows_with = {each: first + np.flatnonzero((own == each).any(axis=0)) for each in Spelling}
            file_orders = {order for order in orders if len(rows_with[order])}
            if file_orders == orders:
                month_first_line = self._lines[rows_with[Spelling.MONTH_FIRST][0]]
                raise BadInput(
                    f"{self._where(rows_with[Spelling.DAY_FIRST][0])}: this date has the day first, and that of line "
                    f"{month_first_line} has the month first. Save them as YYYY-MM-DD."
                )
            known = file_orders or folder_orders
            if len(known) != 1 and len(rows_with[Spelling.EITHER]):
                row = int(rows_with[Spelling.EITHER][0])
                date = datetime.fromtimestamp(times[(spellings[:, row] == Spelling.EITHER).argmax(), row], UTC)
                raise BadInput(
                    f"{self._where(row)}: the date {date:%m/%d/%Y} may give the day or the month first, "
                    "and no other date settles it. Save it as YYYY-MM-DD."
                )
            if known != {Spelling.MONTH_FIRST}:
                for column, column_times in zip(columns, times, strict=True):
                    for row in column.day_first_s.keys() & range(first, stop):
                        column_times[row] = column.day_first_s[row]
