"""Exit statuses, and JSON on standard output."""

import sys
from typing import Annotated, Any

import typer

from loadgen.store.folder import pretty

FINE, REGRESSION, BAD_INPUT, NOT_VALID, INTERRUPTED = 0, 1, 2, 3, 130

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]


def print_json(data: Any) -> None:
    sys.stdout.write(pretty(data).decode())
