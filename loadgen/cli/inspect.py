"""`loadgen inspect`"""

from typing import Annotated

import typer

from loadgen.cli import output

DEFAULT_SESSIONS = 1000


def inspect(
    workload: Annotated[str, typer.Argument(metavar="WORKLOAD", help="A built-in name, a YAML profile or a trace.")],
    sessions: Annotated[
        int | None, typer.Option(min=1, max=1_000_000, metavar="N", help="Default: 1,000, or the whole of a trace.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="As for run.")] = 0,
    changes: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change the profile.")] = None,
    as_json: output.AsJson = False,
) -> None:
    """Show what a workload would send, without a server."""
    from loadgen.config.validation import assignments
    from loadgen.report.shape import show_shape
    from loadgen.traces.source import load_workload
    from loadgen.workload.shape import inspected

    source = load_workload(workload, assignments(changes or [], "--set"))
    recorded = len(source.recorded)
    figures = inspected(source, seed, min(recorded, sessions or recorded) or sessions or DEFAULT_SESSIONS)
    if as_json:
        output.print_json(figures)
    else:
        show_shape(source.name, figures)
