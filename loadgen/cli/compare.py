"""`loadgen compare`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from loadgen.cli import output

Tolerances = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=SHARE",
        help="Defaults: median=10%, tail=15%, throughput=10%, energy=10%, hit_rate=2%, failures=1%.",
    ),
]


def conclude(comparison: dict[str, Any], pairs: list[Any], out: Path, as_json: bool) -> typer.Exit:
    """Write and print a comparison, and give its exit status."""
    from loadgen.report import terminal, words
    from loadgen.report.comparison import files as comparison_files

    comparison_files.write(out, comparison, pairs)
    if as_json:
        output.print_json(comparison)
    else:
        terminal.show_comparison(comparison)
        print(f"Results are in {words.plain(out)}: open {comparison_files.PAGE} for the whole report.")
    return typer.Exit(comparison_files.STATUSES[comparison["verdict"]])


def compare(
    base: Annotated[
        Path, typer.Argument(metavar="BASE", help="A run folder, a folder of trials, or a mirror's primary.")
    ],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="Likewise, or that mirror's shadow.")],
    tolerance: Tolerances = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="A new folder. Default: one under results/.")] = None,
    as_json: output.AsJson = False,
) -> None:
    """Say whether NEW is worse than BASE: exit 0 for a pass, 1 for a regression, 3 if inconclusive."""
    from loadgen.analysis.comparison import verdict
    from loadgen.analysis.comparison.metrics import Tolerance
    from loadgen.analysis.comparison.trial import read_arm
    from loadgen.config.validation import assignments, validate
    from loadgen.experiments.run import output_folder
    from loadgen.mirror.verdict import compare_mirrored

    limits = validate(Tolerance, assignments(tolerance or [], "--tolerance"), "--tolerance")
    path = output_folder(out, "compare")
    if mirrored := compare_mirrored(base, new, limits):
        raise conclude(mirrored.comparison, mirrored.pairs, path, as_json)
    arms = read_arm(base), read_arm(new)
    raise conclude(verdict.compare(*arms, limits), verdict.pair_up(*arms), path, as_json)
