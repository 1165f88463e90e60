"""A comparison in the terminal."""

from loadgen.analysis.comparison.metric import Verdict
from loadgen.analysis.comparison.result import Comparison
from loadgen.report import terminal
from loadgen.report.comparison import tables, text

_TITLE_STYLES = {Verdict.PASS: "bold green", Verdict.REGRESSION: "bold red", Verdict.INCONCLUSIVE: "bold yellow"}


def show_comparison(comparison: Comparison) -> None:
    out = terminal.console()
    terminal.show_answer(out, text.title(comparison), text.answer(comparison), _TITLE_STYLES[comparison.verdict])
    for table in tables.all_tables(comparison):
        out.print()
        terminal.show_table(out, table)
    out.print()
    terminal.show_notes(out, "Note", text.notes(comparison), "dim")
