"""Reporting an error of loadgen's own, which must never pass for a verdict on the server.

This module needs no third-party library, so that it can report a failed import too.
"""

import sys
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from loadgen.errors import ExitStatus

FAULT_STATUS = ExitStatus.INCONCLUSIVE


@dataclass
class _Command:
    """What is known of this process's one command, for the message that ends it."""

    records: Path | None = None
    failed_children: list[str] = field(default_factory=list)


_command = _Command()


class ChildFailed(Exception):
    """One of our processes ended with an error, and printed its own traceback."""


def note_records(folder: Path) -> None:
    """Where this command keeps what it measures. The folder need not exist yet."""
    _command.records = folder


def note_failed_child(module: str) -> None:
    _command.failed_children.append(module)


def raise_for_children() -> None:
    """Called once the command has written its results, so that a child's crash loses none."""
    if _command.failed_children:
        raise ChildFailed(f"The process {_command.failed_children[0]} failed. Its own traceback is above.")


def _explain(message: str) -> None:
    if _command.records and _command.records.exists():
        message += f" The records so far are kept in {_command.records}."
    if sys.stderr:
        print(f"loadgen: {message}", file=sys.stderr, flush=True)


def report(error: BaseException) -> ExitStatus:
    """Print the traceback and what it means, and give the exit status."""
    if sys.stderr:
        traceback.print_exception(error)
    _explain("This is a fault of loadgen, and no verdict on the server.")
    return FAULT_STATUS


def report_lost_output(error: OSError) -> ExitStatus:
    """A reader that left, as `head` does, or a full disk. Neither needs a traceback."""
    _explain(f"Standard output could not be written: {error.strerror}.")
    return FAULT_STATUS
