"""Building a run folder's derived files from its raw ones."""

from pathlib import Path
from typing import Any

from loadgen.analysis.summary import Analysis, analyse
from loadgen.report import markdown, sheets
from loadgen.report.run import page
from loadgen.store import folder
from loadgen.store.run import load

PAGE = "report.html"


def rebuild(path: Path, stop_reason: str | None = None, prices: dict[str, float] | None = None) -> dict[str, Any]:
    return write_reports(path, stop_reason, prices).summary  # TRANSITIONAL


def write_reports(path: Path, stop_reason: str | None = None, prices: dict[str, float] | None = None) -> Analysis:
    """The analysis. Where the folder cannot be written, it is still returned, and says so."""
    run = load(path)
    analysis = analyse(run, stop_reason, prices)
    summary = analysis.summary
    contents = {
        folder.SUMMARY: folder.pretty(summary),
        "report.md": markdown.run_report(summary, run.description).encode(),
        "summary.csv": sheets.figures(summary),
        "timeline.csv": sheets.table(analysis.timeline, summary["simulated"]),
        "turns.csv": sheets.table(analysis.turns, summary["simulated"]),
        PAGE: page.run_page(analysis.run, analysis).encode(),
    }
    try:
        for name, content in contents.items():
            folder.replace_file(run.path / name, content)
    except OSError as error:
        summary["warnings"].append(f"The report was not saved whole in {run.path}: {error.strerror}.")
    return analysis
