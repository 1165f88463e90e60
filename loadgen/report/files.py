"""Building a run folder's derived files from its raw ones."""

from pathlib import Path
from typing import Any

from loadgen.analysis.summary import summarise
from loadgen.store import folder
from loadgen.store.run import load


def rebuild(path: Path, stop_reason: str | None = None) -> dict[str, Any]:
    """The summary. Where the folder cannot be written, it is still returned, and says so."""
    run = load(path)
    summary = summarise(run, stop_reason)
    try:
        folder.replace_file(run.path / folder.SUMMARY, folder.pretty(summary))
    except OSError as error:
        summary["warnings"].append(f"The report was not saved in {run.path}: {error.strerror}.")
    return summary
