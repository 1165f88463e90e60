"""`loadgen compare`"""

from pathlib import Path
from typing import Annotated

import typer

from loadgen.cli.output import AsJson
from loadgen.config.fields import TOLERANCE_HELP, TOLERANCE_METAVAR


def compare(
    base: Annotated[
        Path, typer.Argument(metavar="BASE", help="A run folder, a folder of trials, or a mirror's primary.")
    ],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="Likewise, or that mirror's shadow.")],
    tolerance: Annotated[list[str] | None, typer.Option(metavar=TOLERANCE_METAVAR, help=TOLERANCE_HELP)] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="A new folder. Default: one under results/.")] = None,
    as_json: AsJson = False,
) -> None:
    from loadgen.analysis.comparison.tolerance import Tolerance
    from loadgen.analysis.comparison.trial import read_arm
    from loadgen.analysis.comparison.verdict import compare_arms
    from loadgen.cli.conclusions import conclude_comparison
    from loadgen.config.validation import assignments, validate
    from loadgen.experiments.output import output_folder
    from loadgen.mirror.verdict import compare_if_mirrored

    limits = validate(Tolerance, assignments(tolerance or [], "--tolerance"), "--tolerance")
    path = output_folder(out, "compare")
    comparison = compare_if_mirrored(base, new, limits) or compare_arms(read_arm(base), read_arm(new), limits)
    raise typer.Exit(conclude_comparison(comparison, path, as_json))
