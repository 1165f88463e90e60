"""The text of one file of a trace, read in pieces of a bounded size and charged to the trace's allowance."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from loadgen.errors import BadInput
from loadgen.traces.limits import MIB, Allowance, RecordSize

BLANK = " \t\n\r\f\v\x1a\ufeff"
CUT_LINE = "a cut last line"  # a reason for skipping


class TraceText:
    def __init__(self, stream: TextIO, path: Path, allowance: Allowance, piece_chars: int) -> None:
        self.path = path
        self.allowance = allowance
        self.piece_chars = piece_chars
        self.line = 0  # the number of the line being read
        self._stream = stream
        self._at_line_start = True
        self._kept_back = ""
        self._disk_bytes = 0
        self._unchecked_chars = 0

    def error(self, cause: object, line: int | None = None) -> BadInput:
        return BadInput(f"{self.path}, line {line or self.line}: {cause}.")

    def line_piece(self) -> str:
        """Up to the end of the line, or `piece_chars` of it. It is empty at the end of the file."""
        piece = self._stream.readline(self.piece_chars)
        if piece:
            if self._at_line_start:
                self.line += 1
            self._at_line_start = piece[-1] == "\n"
        self._charge(piece)
        return piece

    def line_pieces(self) -> Iterator[str]:
        """To the end of the file."""
        return iter(self.line_piece, "")

    def whole_line(self, start: str, size: RecordSize) -> str:
        """The line that `start` begins, or as much of it as kept `size` within its limit."""
        size.add(start)
        pieces = [start]
        while not self._at_line_start:
            piece = self.line_piece()
            if not piece or not self._fits(piece, size):
                break
            pieces.append(piece)
        return "".join(pieces)

    def blocks(self, chars: int, size: RecordSize) -> list[str]:
        """About `chars` more, or as much as kept `size` within its limit."""
        pieces: list[str] = []
        while len(pieces) * self.piece_chars < chars:
            piece = self.block()
            if not piece or not self._fits(piece, size):
                break
            pieces.append(piece)
        return pieces

    def _fits(self, piece: str, size: RecordSize) -> bool:
        """A piece that does not is kept back, since one wide character in it would widen all the text before it."""
        size.add(piece)
        if size.too_large:
            self._kept_back = piece
        return not size.too_large

    def block(self) -> str:
        """The next `piece_chars`, whatever lines they hold. Whoever reads blocks keeps `line` up to date."""
        if piece := self._kept_back:
            self._kept_back = ""
            return piece
        piece = self._stream.read(self.piece_chars)
        self._charge(piece)
        return piece

    def only_blank_is_left(self) -> bool:
        for piece in iter(self.block, ""):
            if piece.strip(BLANK):
                return False
            self.allowance.add_filler(len(piece), lines=0)
        return True

    def _charge(self, piece: str) -> None:
        self.allowance.chars += len(piece)
        self.allowance.values += piece.count(",")
        self._unchecked_chars += len(piece)
        if self._unchecked_chars >= MIB or not piece:
            self.check_expansion()

    def check_expansion(self) -> None:
        try:
            disk_bytes = os.lseek(self._stream.fileno(), 0, os.SEEK_CUR)
        except OSError:  # a pipe has no position, and is taken as not compressed
            disk_bytes = self._disk_bytes + self._unchecked_chars
        self.allowance.disk_bytes += disk_bytes - self._disk_bytes
        self._disk_bytes = disk_bytes
        self._unchecked_chars = 0
        self.allowance.check_expansion()
