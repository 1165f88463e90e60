"""`loadgen report`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from loadgen.cli import output
from loadgen.errors import INTERRUPTED


def show_run(path: Path, as_json: bool, stop_reason: str | None = None, prices: dict[str, float] | None = None) -> bool:
    """Build and print a run's report, and say whether the run is valid."""
    return bool(_shown(path, as_json, stop_reason, prices)["valid"])


def conclude_run(
    path: Path, as_json: bool, stop_reason: str | None = None, prices: dict[str, float] | None = None
) -> typer.Exit:
    """Build and print a run's report, and give its exit status."""
    summary = _shown(path, as_json, stop_reason, prices)
    met = summary["slo"]["met"] if summary["slo"] else True
    if stop_reason == INTERRUPTED:
        return typer.Exit(output.INTERRUPTED)
    return typer.Exit(
        output.NOT_VALID if met is None or not summary["valid"] else output.FINE if met else output.REGRESSION
    )


def _shown(path: Path, as_json: bool, stop_reason: str | None, prices: dict[str, float] | None) -> dict[str, Any]:
    from loadgen.report import files, terminal, words

    summary = files.rebuild(path, stop_reason, prices)
    if as_json:
        output.print_json(summary)
    else:
        terminal.show_summary(summary)
        print(f"Results are in {words.plain(path)}: open {files.PAGE} for the whole report.")
    return summary


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    gpu_hour_price: Annotated[float | None, typer.Option(min=0, metavar="PRICE", help="One GPU for one hour.")] = None,
    kwh_price: Annotated[float | None, typer.Option(min=0, metavar="PRICE", help="One kilowatt-hour.")] = None,
    as_json: output.AsJson = False,
) -> None:
    """Rebuild a run's summary and its HTML, Markdown and CSV reports from the raw files."""
    given = {"gpu_hour_price": gpu_hour_price, "kwh_price": kwh_price}
    prices = {name: price for name, price in given.items() if price is not None}
    raise conclude_run(run, as_json, prices=prices)
