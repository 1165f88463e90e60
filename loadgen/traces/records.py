"""A file as a stream of records, each with its line: JSON lines, JSON of any layout, or a table with a header."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import orjson

from loadgen.errors import BadInput
from loadgen.files import open_text
from loadgen.traces.values import column

MAX_RECORD_CHARS = 256 << 20
CUT = "a cut last line"
_HEADER_WITHIN = 50  # lines
_READ_CHARS = 1 << 20
_BLANK = " \t\n\x1a\ufeff"
_BETWEEN = re.compile(r"[\s,\[\]\x1a\ufeff]*")
_JSON_START = re.compile(r'\s*(\{\s*["}]|\{\s*$|\[\s*([{\[\]]|$))')
Numbered = Iterator[tuple[int, Any]]


def _too_long(path: Path, line: int) -> BadInput:
    return BadInput(f"{path}, line {line}: a record is over {MAX_RECORD_CHARS >> 20} MiB.")


def _spanning(text: str, stream: TextIO, path: Path, line: int, skipped: Counter[str]) -> Numbered:
    """Objects that span lines or share one: one after another, or in arrays."""
    decoder, position, counted, read = json.JSONDecoder(), 0, 0, 0
    while True:
        position = _BETWEEN.match(text, position).end()  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            at_end = error.pos >= len(text.rstrip(_BLANK)) - 5 or error.msg.startswith("Unterminated")
            if at_end and len(text) - position > MAX_RECORD_CHARS:
                raise _too_long(path, line) from None
            if at_end and (more := stream.read(max(_READ_CHARS, min(len(text) - position, 64 << 20)))):
                text, position, counted = text[position:] + more, 0, 0
                continue
            if at_end and (read or position == len(text)):
                skipped.update([CUT] if position < len(text) else [])
                return
            line += text.count("\n", position, error.pos)
            raise BadInput(f"{path}, line {line}: not valid JSON: {error.msg}.") from None
        except (RecursionError, ValueError):
            raise BadInput(f"{path}, line {line}: the JSON is too deep, or a number too long, for a trace.") from None
        read += 1
        yield line, value


def _lines(stream: TextIO, path: Path, number: int = 0) -> Iterator[tuple[int, str]]:
    while line := stream.readline(MAX_RECORD_CHARS + 1):
        number += 1
        if len(line) > MAX_RECORD_CHARS:
            raise _too_long(path, number)
        yield number, line


def _mended(line: str) -> Any:
    """What orjson refuses and people have: NaN, half a surrogate pair, or the doubled backslashes of `\\copy`."""
    for text in (line, line.replace("\\\\", "\\")):
        try:
            return json.loads(text.strip(_BLANK).removesuffix(","))
        except (ValueError, RecursionError):
            continue
    return None


def _json(first: str, number: int, stream: TextIO, path: Path, skipped: Counter[str]) -> Numbered:
    if not (array := first.lstrip().startswith("[")) and not first.endswith("\n"):
        first += stream.readline(MAX_RECORD_CHARS + 1 - len(first))
        if len(first) > MAX_RECORD_CHARS:
            raise _too_long(path, number)
    if array or _mended(first) is None:
        yield from _spanning(first, stream, path, number, skipped)
        return
    for place, line in chain([(number, first)], _lines(stream, path, number)):
        try:
            yield place, orjson.loads(line)
        except orjson.JSONDecodeError as error:
            if not line.strip(_BLANK) or line.startswith("#"):
                continue
            if (value := _mended(line)) is not None:
                yield place, value
            elif stream.read(4096).strip(_BLANK):
                raise BadInput(f"{path}, line {place}: not valid JSON: {error.msg}.") from None
            else:
                skipped[CUT] += 1


def _header(line: str, known: Callable[[dict[str, Any]], Any]) -> tuple[str, list[str]] | None:
    for delimiter in ",;\t|" if len(line) < _READ_CHARS else "":
        names = [column(name) for name in line.split(delimiter)]
        if known(dict.fromkeys(names)):
            return delimiter, names
    return None


def _table(
    delimiter: str, names: list[str], number: int, stream: TextIO, path: Path, skipped: Counter[str]
) -> Numbered:
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BadInput(f"{path}, line {number}: the column '{twice[0]}' is there twice. Remove one.")
    csv.field_size_limit(MAX_RECORD_CHARS)
    rows = csv.reader((line for _, line in _lines(stream, path, number)), delimiter=delimiter, skipinitialspace=True)
    width, short = max(place for place, name in enumerate(names, 1) if name), 0
    try:
        for row in rows:
            if not "".join(row).strip(_BLANK + "-+"):  # empty, or the rule under psql's header
                continue
            skipped.update({"a row with too few columns": short} if short else {})
            if short := int(len(row) < width):
                continue
            if len(row) > len(names) and "".join(row[len(names) :]).strip():
                raise BadInput(f"{path}, line {number + rows.line_num}: more values than the header has columns.")
            if not row[0][:1].isalpha() or column(row[0][:64]) != names[0]:  # else it is the header again
                yield number + rows.line_num, dict(zip(names, row, strict=False))
    except csv.Error as error:
        raise BadInput(f"{path}, line {number + rows.line_num}: not a valid table: {error}.") from None
    skipped.update([CUT] * short)


def records(path: Path, known: Callable[[dict[str, Any]], Any], skipped: Counter[str]) -> Numbered:
    """`known` tells a header from a title above it. A file with neither JSON nor a header gives its first line."""
    with open_text(path, "replace") as stream:
        opening = None
        for number in range(1, _HEADER_WITHIN):
            if not (line := stream.readline(_READ_CHARS)):
                break
            if _JSON_START.match(line):
                yield from _json(line, number, stream, path, skipped)
                return
            if header := _header(line, known):
                yield from _table(*header, number, stream, path, skipped)
                return
            opening = opening or ((number, line[:80]) if line.strip(_BLANK) else None)
        if opening:
            yield opening
