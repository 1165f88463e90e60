"""A sweep in the terminal."""

from loadgen.analysis.capacity.answer import SweepAnswer
from loadgen.report.sweep import text
from loadgen.store.records import to_json


def show_sweep(sweep: SweepAnswer) -> None:
    text.show(to_json(sweep))
