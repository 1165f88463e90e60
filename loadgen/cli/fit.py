"""`loadgen fit`"""

from pathlib import Path
from typing import Annotated

import typer

from loadgen.cli import output


def fit(
    trace: Annotated[Path, typer.Argument(metavar="TRACE", help="A file or a folder, in any format that we read.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file for the profile.")] = Path("fitted.yaml"),
    tag: Annotated[
        str, typer.Option("--tag", metavar="TAG", help="Calls with this tag are our own test load.")
    ] = "loadgen",
    include_tagged: Annotated[bool, typer.Option("--include-tagged", help="Keep those calls.")] = False,
    as_json: output.AsJson = False,
) -> None:
    """Write a profile like a trace, and show the two side by side."""
    from loadgen.errors import BadInput
    from loadgen.report.shape import show_fit
    from loadgen.traces.source import read_trace
    from loadgen.workload.fitting.profile import fit_profile

    if out.exists():
        raise BadInput(f"{out} exists, and may hold your edits. Choose another --out.")
    text, figures = fit_profile(read_trace(trace, None if include_tagged else tag))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise BadInput(f"Cannot write {out}: {error.strerror}.") from error
    if as_json:
        output.print_json(figures | {"profile": str(out)})
    else:
        show_fit(figures, out)
