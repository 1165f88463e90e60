"""`loadgen report`"""

from pathlib import Path
from typing import Annotated

import typer

from loadgen.cli import output


def show_run(path: Path, as_json: bool, stop_reason: str | None = None) -> bool:
    """Build and print a run's report, and say whether the run is valid."""
    from loadgen.report import files, terminal, words

    summary = files.rebuild(path, stop_reason)
    if as_json:
        output.print_json(summary)
    else:
        terminal.show_summary(summary)
        print(f"Results are in {words.plain(path)}")
    return bool(summary["valid"])


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")], as_json: output.AsJson = False
) -> None:
    """Rebuild a run's summary from its raw files."""
    raise typer.Exit(output.FINE if show_run(run, as_json) else output.NOT_VALID)
