"""Reading users' files as they really save them: with a BOM, as UTF-16, compressed, with any line ends."""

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
_SAMPLE_BYTES = 1 << 16  # at the start of a file, that its encoding is told from
_GZIP_MAGIC = b"\x1f\x8b"
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# chardet speaks only of the sample, and UTF-8 may follow one that is ASCII. It gives None for a short text with a
# control character, such as the Ctrl-Z that ends some Windows exports.
_READ_AS_UTF8 = ("ascii", None)

provided: dict[str, str] = {}  # by path: on a worker, the files that the master sent in place of a shared disk


def _encoding(sample: bytes) -> str | None:
    import chardet  # with its first call it takes over 0.1 s, which a run of a built-in profile does not pay

    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    return "utf-8" if encoding in _READ_AS_UTF8 else encoding


def _unpacked(file: "io.BufferedReader[Any]") -> "io.BufferedReader[Any]":
    if not file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
        return file
    return io.BufferedReader(gzip.GzipFile(fileobj=file), _SAMPLE_BYTES)


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """Open for reading as a stream. Failures, then or later, name the file."""
    try:
        with io.BufferedReader(io.FileIO(path), _SAMPLE_BYTES) as file:
            stream = _unpacked(file)
            yield io.TextIOWrapper(stream, encoding=_encoding(stream.peek(_SAMPLE_BYTES)), errors=errors)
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
