"""A comparison in the terminal."""

from loadgen.analysis.comparison.result import Comparison
from loadgen.report import terminal
from loadgen.store.records import to_json


def show_comparison(comparison: Comparison) -> None:
    terminal.show_comparison(to_json(comparison))
