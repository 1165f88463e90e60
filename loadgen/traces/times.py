"""The times of a trace. Each is noted as it was written, and all are read one way once the last has been seen."""

from array import array
from bisect import bisect
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from loadgen.errors import BadInput
from loadgen.traces.stamps import NO_STAMP, Spelling, Stamp
from loadgen.traces.time_numbers import Floats, Unreadable, read_numbers

Spellings = NDArray[np.int8]


class _Column:
    def __init__(self) -> None:
        self.values = array("d")
        self.spellings = array("b")
        self.day_first_s: dict[int, float] = {}  # by row

    def append(self, stamp: Stamp) -> None:
        if stamp.day_first_s is not None:
            self.day_first_s[len(self.values)] = stamp.day_first_s
        self.values.append(stamp.value)
        self.spellings.append(stamp.spelling)

    def fill_to(self, rows: int) -> None:
        while len(self.values) < rows:
            self.append(NO_STAMP)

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


def _orders_in(spellings: Spellings) -> set[Spelling]:
    return {order for order in (Spelling.DAY_FIRST, Spelling.MONTH_FIRST) if (spellings == order).any()}


def _first_row_with(spelling: Spelling, spellings: Spellings, rows: range) -> int | None:
    matches = np.flatnonzero((spellings[:, rows.start : rows.stop] == spelling).any(axis=0))
    return rows.start + int(matches[0]) if len(matches) else None


class Times:
    """When each row of a Table started and ended. `unit_s` is that of a format whose times are offsets."""

    def __init__(self, unit_s: float | None) -> None:
        self._unit_s = unit_s
        self._starts = _Column()
        self._ends = _Column()
        self._lines = array("I")  # of each row, in its file
        self._files: list[Path] = []
        self._first_rows: list[int] = []  # of each file

    def begin(self, file: Path) -> None:
        self._files.append(file)
        self._first_rows.append(len(self._lines))

    def add(self, line: int, start: Stamp, end: Stamp | None = None) -> None:
        if end:
            self._ends.fill_to(len(self._lines))
            self._ends.append(end)
        self._starts.append(start)
        self._lines.append(line)

    def move_end(self, row: int, end: Stamp) -> None:
        self._ends.replace(row, end)

    def rows_by_file(self) -> list[range]:
        return [range(first, stop) for first, stop in pairwise([*self._first_rows, len(self._lines)])]

    def _where(self, row: int) -> str:
        return f"{self._files[bisect(self._first_rows, row) - 1]}, line {self._lines[row]}"

    def clock(self) -> Clock:
        """Starts and ends are read together, in matrices that have the starts at index 0 and any ends at 1."""
        columns = [self._starts]
        if self._ends.values:
            self._ends.fill_to(len(self._lines))
            columns.append(self._ends)
        times = np.array([np.frombuffer(column.values) for column in columns])
        spellings = np.array([np.frombuffer(column.spellings, np.int8) for column in columns])
        if any(column.day_first_s for column in columns) or (spellings == Spelling.DAY_FIRST).any():
            self._choose_day_or_month_first(times, spellings, columns)
        try:
            reading = read_numbers(times, spellings == Spelling.NUMBER, self._unit_s)
        except Unreadable as error:
            raise BadInput(f"{self._where(error.row)}: {error}.") from None
        return Clock(times[0], times[1] if len(columns) > 1 else None, reading.dated, reading.note)

    def _choose_day_or_month_first(self, times: Floats, spellings: Spellings, columns: list[_Column]) -> None:
        """The clear dates of a file decide its others. A file with none follows the rest of its folder."""
        folder_orders = _orders_in(spellings)
        for rows in self.rows_by_file():
            self._refuse_both_orders(spellings, rows)
            orders = _orders_in(spellings[:, rows.start : rows.stop]) or folder_orders
            if len(orders) != 1:
                self._refuse_either_order(times, spellings, rows)
            if orders != {Spelling.MONTH_FIRST}:
                for column, column_times in zip(columns, times, strict=True):
                    for row in column.day_first_s.keys() & rows:
                        column_times[row] = column.day_first_s[row]

    def _refuse_both_orders(self, spellings: Spellings, rows: range) -> None:
        day_first_row = _first_row_with(Spelling.DAY_FIRST, spellings, rows)
        month_first_row = _first_row_with(Spelling.MONTH_FIRST, spellings, rows)
        if day_first_row is not None and month_first_row is not None:
            raise BadInput(
                f"{self._where(day_first_row)}: this date has the day first, and that of line "
                f"{self._lines[month_first_row]} has the month first. Save them as YYYY-MM-DD."
            )

    def _refuse_either_order(self, times: Floats, spellings: Spellings, rows: range) -> None:
        row = _first_row_with(Spelling.EITHER, spellings, rows)
        if row is None:
            return
        start_or_end = (spellings[:, row] == Spelling.EITHER).argmax()
        date = datetime.fromtimestamp(times[start_or_end, row], UTC)
        raise BadInput(
            f"{self._where(row)}: the date {date:%m/%d/%Y} may give the day or the month first, "
            "and no other date settles it. Save it as YYYY-MM-DD."
        )
