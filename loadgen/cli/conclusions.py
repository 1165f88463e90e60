"""How the commands that measure or judge come to an end: write the reports, print the result, give the status.

This imports pandas and Plotly, so a command that sends load imports it only afterwards.
"""

from pathlib import Path

from loadgen.analysis.comparison.result import Comparison
from loadgen.analysis.gpu.cost import Prices
from loadgen.analysis.summary import Summary
from loadgen.cli.output import print_json, print_where
from loadgen.errors import ExitStatus
from loadgen.report.comparison import files as comparison_files
from loadgen.report.comparison.terminal import show_comparison
from loadgen.report.run import files as run_files
from loadgen.report.run.terminal import show_run
from loadgen.store.records import Unknown
from loadgen.store.stop import Stop, StopCause


def run_status(summary: Summary, stop: Stop | None) -> ExitStatus:
    if stop and stop.cause is StopCause.INTERRUPTED:
        return ExitStatus.INTERRUPTED
    if not summary.valid:
        return ExitStatus.INCONCLUSIVE
    if summary.slo is None:
        return ExitStatus.OK
    if isinstance(summary.slo.met, Unknown):
        return ExitStatus.INCONCLUSIVE
    return ExitStatus.OK if summary.slo.met else ExitStatus.REGRESSION


def conclude_run(path: Path, as_json: bool, stop: Stop | None = None, prices: Prices | None = None) -> ExitStatus:
    analysis = run_files.write_reports(path, stop.reason if stop else None, prices)
    if as_json:
        print_json(analysis.figures.to_json())
    else:
        show_run(analysis)
        print_where(path, run_files.PAGE)
    return run_status(analysis.figures, stop)


def conclude_comparison(comparison: Comparison, path: Path, as_json: bool) -> ExitStatus:
    comparison_files.write_comparison(path, comparison)
    if as_json:
        print_json(comparison)
    else:
        show_comparison(comparison)
        print_where(path, comparison_files.PAGE)
    return ExitStatus(comparison.exit_status)
