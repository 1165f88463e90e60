"""A run in the terminal."""

from loadgen.analysis.summary import Analysis
from loadgen.report import terminal


def show_run(analysis: Analysis) -> None:
    terminal.show_summary(analysis.summary)
