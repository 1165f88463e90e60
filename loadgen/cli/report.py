"""`loadgen report`"""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from loadgen.cli import output
from loadgen.cli.compare import conclude
from loadgen.errors import INTERRUPTED, BadInput
from loadgen.store.folder import RUN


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
    from loadgen.report import terminal, words
    from loadgen.report.run import files

    summary = files.rebuild(path, stop_reason, prices)
    if as_json:
        output.print_json(summary)
    else:
        terminal.show_summary(summary)
        print(f"Results are in {words.plain(path)}: open {files.PAGE} for the whole report.")
    return summary


def _conclude_several_runs(path: Path, as_json: bool, prices: dict[str, float]) -> typer.Exit | None:
    """For the folder of a mirror or of an experiment. None if it is neither."""
    from loadgen.experiments.ab import folder as ab_folder
    from loadgen.experiments.sweep import experiment as sweep
    from loadgen.mirror import result, stored

    if stored.is_mirror(path):
        rebuilt = result.rebuild(path, prices)
        rebuilt.show(as_json)
        return typer.Exit(rebuilt.status)
    if ab_folder.is_experiment(path):
        if prices:
            raise BadInput(f"A comparison has no costs. Give the prices with one trial, such as {path / 'a' / '01'}.")
        judgement = ab_folder.rebuild_comparison(path)
        return conclude(judgement.comparison, judgement.pairs, path, as_json)
    if (path / sweep.STATE).exists():
        raise BadInput(
            f"{path} holds a sweep. To rebuild its report, repeat its `loadgen sweep` command with "
            f"--resume --out {shlex.quote(str(path))}, which runs no finished level again. Or name one level's folder."
        )
    return None


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run, a mirror or an ab experiment.")],
    gpu_hour_price: Annotated[float | None, typer.Option(min=0, metavar="PRICE", help="One GPU for one hour.")] = None,
    kwh_price: Annotated[float | None, typer.Option(min=0, metavar="PRICE", help="One kilowatt-hour.")] = None,
    as_json: output.AsJson = False,
) -> None:
    """Rebuild a run's summary and reports, or the verdict of a mirror or an ab experiment, from the raw files."""
    given = {"gpu_hour_price": gpu_hour_price, "kwh_price": kwh_price}
    prices = {name: price for name, price in given.items() if price is not None}
    path = run.parent if run.is_file() else run
    if not (path / RUN).exists() and (ending := _conclude_several_runs(path, as_json, prices)):
        raise ending
    raise conclude_run(run, as_json, prices=prices)
