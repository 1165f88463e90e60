"""Reading users' files as they really save them: with a BOM, as UTF-16, compressed, with any line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import yaml

from loadgen.errors import BadInput

MAX_YAML_CHARS = 1 << 20
MAX_YAML_VALUES = 100_000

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


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which YAML would settle silently, and leaves `1:30` and `010` as written."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_yaml_int(self, node: yaml.ScalarNode) -> Any:
        if node.value.isdigit():
            return int(node.value)
        return node.value if ":" in node.value else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)


def _refuse_expansion(node: yaml.Node, origin: str) -> None:
    """Aliases let a few lines stand for billions of values, or for a loop."""
    pending, seen = [node], 0
    while pending:
        item = pending.pop()
        if (seen := seen + 1) > MAX_YAML_VALUES:
            raise BadInput(f"{origin} expands to over {MAX_YAML_VALUES:,} values. Remove its nested aliases.")
        if isinstance(item, yaml.MappingNode):
            pending.extend(value for _, value in item.value)
        elif isinstance(item, yaml.SequenceNode):
            pending.extend(item.value)


def parse_yaml(text: str, origin: str) -> Any:
    try:
        loader = _Loader(text.replace("\u00a0", " "))  # text pasted from a web page
        if (node := loader.get_single_node()) is None:
            return None
        _refuse_expansion(node, origin)
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise BadInput(f"{origin}{line}: not valid YAML: {error.problem}.{hint}") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise BadInput(f"{origin}: not valid YAML: {str(error).splitlines()[0]}.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    data = parse_yaml(read_text(path, MAX_YAML_CHARS), str(path))
    if not isinstance(data, dict):
        raise BadInput(f"{path} must hold `key: value` lines, but it is {'empty' if data is None else 'not a map'}.")
    return data
