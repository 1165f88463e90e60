"""`loadgen replay`"""

from functools import partial
from typing import Annotated, Any

import typer

from loadgen.cli import output
from loadgen.cli.options import given_settings, with_run_flags
from loadgen.cli.report import conclude_run


@partial(with_run_flags, without=("users", "rate", "set"))
def replay(
    trace: Annotated[str, typer.Argument(metavar="TRACE", help="A file or a folder, in any format that we read.")],
    speed: Annotated[str | None, typer.Option(metavar="X", help="Divides every time and pause. Default: 1.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Into the trace, or a date.")] = None,
    to: Annotated[str | None, typer.Option(metavar="TIME", help="Likewise.")] = None,
    too_long: Annotated[
        str | None, typer.Option(metavar="scale|cut|skip", help="For calls beyond the window. Default: scale them all.")
    ] = None,
    as_json: output.AsJson = False,
    **flags: Any,
) -> None:
    """Send a trace's sessions on its own clock, and summarise what happened."""
    from loadgen.experiments.replay import plan_replay
    from loadgen.experiments.run import output_folder, run_load
    from loadgen.report.run.progress import Progress

    load = plan_replay(given_settings(trace, flags | {"speed": speed, "from": start, "to": to, "too_long": too_long}))
    path = output_folder(load.settings.out, f"replay-{load.workload.name}")
    raise conclude_run(path, as_json, run_load(load, path, Progress()))
