"""The subcommands of `loadgen`. Each imports what it needs when it runs, so that all start quickly."""

from typing import Annotated

import typer

from loadgen import __version__
from loadgen.cli import (
    ab,
    compare,
    fit,
    gpu_exporter,
    inspect,
    mirror,
    replay,
    report,
    run,
    schema,
    sim,
    size,
    sweep,
    worker,
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (run, replay, inspect, fit, report, compare, ab, mirror, sweep, size, sim, worker, gpu_exporter, schema):
    app.command()(getattr(module, module.__name__.rpartition(".")[2]))


def _version(asked: bool) -> None:
    if asked:
        print(f"loadgen {__version__}")
        raise typer.Exit


@app.callback()
def _root(_: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False) -> None:
    """Test LLM serving under agent traffic. Start with `loadgen run`, which needs no server."""
