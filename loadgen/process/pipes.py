"""JSON lines between a command and its child processes.

A child ends when its standard input closes, so it never outlives a parent that was killed.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import orjson

_STDIN = 0
_STDOUT = 1


def say(message: dict[str, Any]) -> None:
    """Tell the parent, if it is still there."""
    with suppress(OSError):
        os.write(_STDOUT, orjson.dumps(message) + b"\n")


def orders(read: Callable[[int, int], bytes] = os.read) -> Iterator[dict[str, Any]]:
    """What the parent sends, until it closes the pipe or dies."""
    pending = b""
    while data := read(_STDIN, 1 << 20):
        *lines, pending = (pending + data).split(b"\n")
        yield from map(orjson.loads, lines)


def wait_until_closed(parent: Iterator[dict[str, Any]]) -> None:
    """Return when the parent closes the pipe of these `orders`, or dies."""
    for _ in parent:
        pass
