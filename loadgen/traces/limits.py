"""Bounds on the memory and time that a trace can take. Each is checked before that memory or time is spent."""

import re
from abc import ABC, abstractmethod

MIB = 1 << 20
MAX_RECORD_CHARS = 256 * MIB
MAX_RECORD_BYTES = 600 * MIB  # in memory, once parsed
MAX_COLUMN_BYTES = 200 * MIB  # of JSON inside a string, which is parsed while its record is held
UNMEASURED_CHARS = MIB  # a text this short cannot come near those limits
MAX_ROW_LINES = 1_000_000

MAX_FILLER_LINES = 2_000_000
MAX_FILLER_CHARS = 256 * MIB
_FILLER_LINES_PER_RECORD = 4
_FILLER_CHARS_PER_RECORD = 1024

# What a compressed trace may unpack to: an amount that is always allowed, and more for each byte read from disk.
FREE_CHARS = 512 * MIB
FREE_VALUES = 16_000_000
FREE_RECORDS = 300_000
_CHARS_PER_BYTE = 200
_VALUES_PER_BYTE = 100
_RECORDS_PER_BYTE = 1

# Bytes of the Python objects that each mark stands for, outside strings. A key is copied, so it costs the most.
_PARSED_BYTES = {",": 44, ":": 160, "[": 90, "{": 120}
_QUOTE_BYTES = 30
_CELL_BYTES = 64
_CSV_BUFFER_CHAR_BYTES = 4
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89abAB]")


class TooLarge(Exception):
    """A limit was passed. The message names it, and whoever catches this adds the file and the line."""


def _char_bytes(text: str) -> int:
    """At most. Python stores every character of a string as wide as its widest."""
    if text.isascii():
        return 1
    return 2 if len(text.encode("utf-16-le", "surrogatepass")) == 2 * len(text) else 4


class RecordSize(ABC):
    """An estimate of the memory that one record will take, from its text, which is given piece by piece."""

    def __init__(self) -> None:
        self._chars = 0
        self._char_bytes = 1

    def add(self, piece: str) -> None:
        self._chars += len(piece)
        self._char_bytes = max(self._char_bytes, _char_bytes(piece))

    @property
    @abstractmethod
    def bytes(self) -> int: ...

    @property
    def too_large(self) -> bool:
        return self._chars > MAX_RECORD_CHARS or self.bytes > MAX_RECORD_BYTES

    def refusal(self) -> TooLarge:
        if self._chars > MAX_RECORD_CHARS:
            cause = f"a record is over {MAX_RECORD_CHARS // MIB} MiB"
        else:
            cause = f"one record would take over {MAX_RECORD_BYTES // MIB} MiB of memory"
        return TooLarge(
            f"{cause}, which is the limit. Give each call or session a line of its own, and leave out stored prompts"
        )


class JsonSize(RecordSize):
    """Length alone says little: `[],` takes 25 times its length once it is parsed."""

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self._object_bytes = 0
        self._escaped_char_bytes = 1
        self._in_string = False
        self._unpaired_backslash = ""
        for start in range(0, len(text), MIB):
            self.add(text[start : start + MIB])
            if self.too_large:
                break

    def add(self, piece: str) -> None:
        super().add(piece)
        parts = self._without_escapes(piece).split('"')
        first_outside = 1 if self._in_string else 0
        outside_strings = "".join(parts[first_outside::2])
        quotes = len(parts) - 1
        if quotes % 2:
            self._in_string = not self._in_string
        self._object_bytes += quotes * _QUOTE_BYTES
        self._object_bytes += sum(outside_strings.count(mark) * size for mark, size in _PARSED_BYTES.items())

    def _without_escapes(self, piece: str) -> str:
        piece = (self._unpaired_backslash + piece).replace("\\\\", "")
        self._unpaired_backslash = "\\" if piece.endswith("\\") else ""
        if "\\u" in piece:
            self._escaped_char_bytes = max(self._escaped_char_bytes, 4 if _ESCAPED_SURROGATE.search(piece) else 2)
        return piece.replace('\\"', "")

    @property
    def bytes(self) -> int:
        parsed_char_bytes = max(self._char_bytes, self._escaped_char_bytes)
        widening_copy = parsed_char_bytes // 2
        return self._chars * (self._char_bytes + parsed_char_bytes + widening_copy) + self._object_bytes


class RowSize(RecordSize):
    """Of a table's row, which is held as lines, in the csv module's buffer, and as cells."""

    def __init__(self, delimiter: str) -> None:
        super().__init__()
        self._delimiter = delimiter
        self._cells = 0

    def add(self, piece: str) -> None:
        super().add(piece)
        self._cells += piece.count(self._delimiter)

    @property
    def bytes(self) -> int:
        return self._chars * (2 * self._char_bytes + _CSV_BUFFER_CHAR_BYTES) + self._cells * _CELL_BYTES


def check_json_column(text: str) -> None:
    if JsonSize(text).bytes > MAX_COLUMN_BYTES:
        raise TooLarge(f"the JSON in one value would take over {MAX_COLUMN_BYTES // MIB} MiB of memory, the limit")


class Allowance:
    """What one trace may hold, counted over all its files, so that a folder gets no more than a single file."""

    def __init__(self) -> None:
        self.disk_bytes = 0
        self.chars = 0
        self.values = 0
        self.records = 0
        self._filler_lines = 0
        self._filler_chars = 0

    def add_filler(self, chars: int, lines: int = 1) -> None:
        """Filler holds no record: blank lines, comments, empty rows, repeated headers, and what separates objects."""
        self._filler_lines += lines
        self._filler_chars += chars
        if self._filler_lines > MAX_FILLER_LINES + _FILLER_LINES_PER_RECORD * self.records:
            raise TooLarge(f"the trace is over the limit of {MAX_FILLER_LINES:,} blank or empty lines. Remove them")
        if self._filler_chars > MAX_FILLER_CHARS + _FILLER_CHARS_PER_RECORD * self.records:
            raise TooLarge(
                f"the trace is over the limit of {MAX_FILLER_CHARS // MIB} MiB of blank space between records. "
                "Remove it"
            )

    def check_expansion(self) -> None:
        """Real calls differ in their times and lengths, so no real trace compresses this well."""
        self._check_unpacked(self.chars, "characters", FREE_CHARS, _CHARS_PER_BYTE)
        self._check_unpacked(self.values, "values", FREE_VALUES, _VALUES_PER_BYTE)
        self._check_unpacked(self.records, "records", FREE_RECORDS, _RECORDS_PER_BYTE)

    def _check_unpacked(self, amount: int, noun: str, free: int, per_byte: int) -> None:
        if amount > free + per_byte * self.disk_bytes:
            raise TooLarge(
                f"{self.disk_bytes:,} compressed bytes unpack to {amount:,} {noun}, over the limit of {free:,} "
                f"and {per_byte} for each byte. If this is a real trace, unpack it first"
            )
