"""Reading users' files as they really save them: with a BOM, as UTF-16, compressed, with any line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from loadgen.config.yaml_input import SPACE_HINT, lacks_space, parse_yaml
from loadgen.errors import BadInput

MAX_YAML_CHARS = 1 << 20

provided: dict[str, str] = {}  # by path: on a worker, the files that the master sent in place of a shared disk


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(start) >= 2 and 0 in start[:2]:
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """Open for reading as a stream. Failures, then or later, name the file."""
    try:
        with io.BufferedReader(io.FileIO(path), 1 << 16) as raw:
            stream: Any = io.BufferedReader(gzip.open(raw), 1 << 16) if raw.peek(2)[:2] == b"\x1f\x8b" else raw  # noqa: SIM115
            yield io.TextIOWrapper(stream, encoding=_encoding(stream.peek(1 << 16)), errors=errors)
    except UnicodeError as error:
        raise BadInput(f"{path} is not text that we can decode. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def read_text(path: Path, max_chars: int) -> str:
    if str(path) in provided:
        return provided[str(path)]
    with open_text(path) as stream:
        text = stream.read(max_chars + 1)
    if len(text) > max_chars:
        raise BadInput(f"{path} is over the limit of {max_chars >> 20} MiB for this kind of file.")
    return text


def read_yaml(path: Path) -> dict[str, Any]:
    data = parse_yaml(read_text(path, MAX_YAML_CHARS), str(path))
    if lacks_space(data):
        raise BadInput(f"{path} is not a map. {SPACE_HINT}")
    if not isinstance(data, dict):
        raise BadInput(f"{path} must hold `key: value` lines, but it is {'empty' if data is None else 'not a map'}.")
    return data
