"""Headers and keys as users give them."""

import os
import re
from typing import Any

from loadgen.config.yaml_input import as_text

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


def header_name(name: str) -> str:
    if not _HEADER_NAME.fullmatch(name := name.strip()):
        raise ValueError("a header's name may hold only letters, digits and hyphens")
    if name.lower() in _FRAMING_HEADERS:
        raise ValueError(f"{name} is set by loadgen; leave it out")
    return name.lower()


def header_value(value: object) -> str:
    """Expands ${NAME}, so that a config file need hold no secret."""
    text = as_text(value)
    missing = [name for name in re.findall(r"\$\{(\w+)\}", text) if name not in os.environ]
    if missing:
        raise ValueError(f"the environment variable {missing[0]} is not set")
    text = re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], text).strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("the value must be one line of ASCII")
    return text


def _lines(item: Any) -> list[str]:
    """In a YAML list, `- Name: value` without quotes is a map."""
    return [f"{name}: {as_text(value)}" for name, value in item.items()] if isinstance(item, dict) else [str(item)]


def read_headers(given: Any) -> dict[str, str]:
    if not isinstance(given, dict):
        lines = [line for item in (given if isinstance(given, list) else [given]) for line in _lines(item)]
        if not all(":" in line for line in lines):
            raise ValueError("write a header as 'Name: value'")
        given = dict(line.split(":", 1) for line in lines)
    return {header_name(str(name)): header_value(value) for name, value in given.items()}
