"""The rows of a table with a header. A quote that is never closed would swallow rows, so it stops the reading."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from loadgen.errors import BadInput
from loadgen.traces.limits import MAX_RECORD_BYTES, MAX_ROW_LINES, MIB, UNMEASURED_CHARS, RowSize
from loadgen.traces.text import BLANK, CUT_LINE, TraceText
from loadgen.traces.values import Row, column

_SHORT_ROW = "a row with too few columns"
_EMPTY_ROW = re.compile(r"""[\s\x1a\ufeff,;|"+-]*+\Z""")  # or the rule under psql's header
_DIGIT = re.compile(r"\d")
_LINES_COMPARED = 20  # of a row with an open quote, to see whether they are rows themselves
_COMPARED_NAME_CHARS = 64
_MAX_LOOSE_ROW_CHARS = 16 * MIB


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    required: set[str]  # the columns that its format is known by: times, counts and ids


class CsvRows:
    def __init__(self, header: Header, text: TraceText, skipped: Counter[str]) -> None:
        if repeated_names := [name for name, count in Counter(header.names).items() if name and count > 1]:
            raise text.error(f"the column '{repeated_names[0]}' is there twice. Remove one")
        self._header = header
        self._text = text
        self._skipped = skipped
        self._width = max(count for count, name in enumerate(header.names, 1) if name)  # up to the last named column
        self._required_indexes = [index for index, name in enumerate(header.names) if name in header.required]
        self._row_lines: list[str] = []  # of the row being parsed
        self._first_line = 0  # its number
        self._ended = False
        csv.field_size_limit(MAX_RECORD_BYTES)

    def __iter__(self) -> Iterator[Row]:
        names = self._header.names
        last_was_short = False
        for cells in self._parsed():
            if last_was_short:
                self._skipped[_SHORT_ROW] += 1
            last_was_short = len(cells) < self._width
            if last_was_short:
                self._text.allowance.records += 1
            elif self._overflows(cells):
                raise self._text.error("more values than the header has columns")
            elif self._is_header_again(cells):
                self._text.allowance.add_filler(len(self._row_lines[0]))
            else:
                row = Row(self._first_line, dict(zip(names, cells, strict=False)))
                yield row
                row.record = {}
            cells.clear()  # so that two large rows are never held at once
        if last_was_short:
            self._skipped[CUT_LINE] += 1

    def _is_header_again(self, cells: list[str]) -> bool:
        """As where files were joined."""
        return cells[0][:1].isalpha() and column(cells[0][:_COMPARED_NAME_CHARS]) == self._header.names[0]

    def _overflows(self, cells: list[str]) -> bool:
        columns = len(self._header.names)
        return len(cells) > columns and any(cell.strip() for cell in cells[columns:])

    def _lines(self) -> Iterator[str]:
        """The csv module asks for a second line of a row only while a quote is open."""
        text = self._text
        lines = self._row_lines
        size = None
        for line in text.line_pieces():
            if not lines:
                self._first_line = text.line
                size = None
            if lines or line[-1] != "\n":
                size = size or self._size_so_far()
                line = text.whole_line(line, size)
                self._check_size(size)
            if not lines and _EMPTY_ROW.match(line):
                text.allowance.add_filler(len(line))
                continue
            lines.append(line)
            yield line
        self._ended = True

    def _size_so_far(self) -> RowSize:
        size = RowSize(self._header.delimiter)
        for line in self._row_lines:
            size.add(line)
        return size

    def _check_size(self, size: RowSize) -> None:
        if self._row_lines and (size.too_large or len(self._row_lines) > MAX_ROW_LINES):
            limit = f"{MAX_RECORD_BYTES // MIB} MiB of memory" if size.too_large else f"{MAX_ROW_LINES:,} lines"
            raise self._unclosed(f" within {limit}, the limit for a row")
        if size.too_large:
            raise size.refusal()

    def _unclosed(self, detail: str = "") -> BadInput:
        cause = f"a quote opens in this row and is not closed{detail}. Close it, or remove it"
        return self._text.error(cause, self._first_line)

    def _parsed(self) -> Iterator[list[str]]:
        reader = csv.reader(self._lines(), delimiter=self._header.delimiter, skipinitialspace=True, strict=True)
        while True:
            self._row_lines.clear()
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                if self._ended and self._was_cut():
                    self._skipped[CUT_LINE] += 1
                    return
                cells = self._loosely_quoted()
            else:
                if len(self._row_lines) > 1 and self._swallowed_rows(cells):
                    raise self._unclosed(f" until line {self._text.line}")
            yield cells

    def _split(self, line: str) -> list[str]:
        return next(csv.reader([line], delimiter=self._header.delimiter, skipinitialspace=True), [])

    def _was_cut(self) -> bool:
        """Whether the file ends inside a quote because a download stopped there, with no row after the quote."""
        later_rows = any(len(self._split(line)) >= self._width for line in self._later_lines())
        return not self._row_lines[-1].endswith("\n") and not later_rows

    def _later_lines(self) -> list[str]:
        return [line[:UNMEASURED_CHARS] for line in self._row_lines[1:_LINES_COMPARED]]

    def _loosely_quoted(self) -> list[str]:
        """Text after a closing quote, as in `"a" ,b`, does no harm where the row is one line and has its columns."""
        line = self._row_lines[0]
        if self._ended or len(self._row_lines) > 1 or len(line) > _MAX_LOOSE_ROW_CHARS:
            raise self._unclosed()
        cells = self._split(line)
        if len(cells) < self._width or self._overflows(cells) or cells[-1].endswith("\n"):
            raise self._unclosed()
        return cells

    def _swallowed_rows(self, cells: list[str]) -> bool:
        """Two stray quotes make a valid cell of the rows between them. A real cell of many lines holds no rows."""
        for index in self._required_indexes:
            cell = cells[index].strip(BLANK) if index < len(cells) else ""
            if "\n" in cell and not cell.startswith("["):
                return True
        first = self._row_lines[0][:UNMEASURED_CHARS]
        quote = first.rfind(self._header.delimiter + '"') + 1
        without_quote = first[:quote] + first[quote:].replace('"', "", 1)
        return self._is_row(without_quote) and any(map(self._is_row, self._later_lines()))

    def _is_row(self, line: str) -> bool:
        cells = self._split(line)
        if len(cells) < self._width or self._overflows(cells):
            return False
        return all(_DIGIT.search(cells[index]) for index in self._required_indexes)
