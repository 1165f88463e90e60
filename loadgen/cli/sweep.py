"""`loadgen sweep`"""

from functools import partial
from typing import Annotated, Any

import typer

from loadgen.cli import output
from loadgen.cli.options import ONE, WorkloadName, given_settings, run_flags, with_flags

_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "levels": (ONE, "N,N,...", "Run these loads, in place of a search from --users or --rate."),
    "by": (ONE, "users|rate", "What the levels count. Default: users, unless --rate is given."),
    "vary": (ONE, "affinity", "Find the capacity with affinity and without."),
    "gpus": (ONE, "N", "In the fleet, for people per GPU. Default: those that --gpu samples."),
    "max_levels": (ONE, "N", "Of the search, its repeat included. Default: 10."),
    "max_load": (ONE, "N", "Never go above this load."),
    "max_duration": (ONE, "TIME", "How far a level may be lengthened. Default: 4 times --duration."),
}


def _status(sweep: dict[str, Any], listed: bool) -> int:
    from loadgen.errors import INTERRUPTED

    if sweep["stopped"]:
        return output.INTERRUPTED if sweep["stopped"] == INTERRUPTED else output.NOT_VALID
    arms = [sweep["affinity"][arm] for arm in ("on", "off")] if sweep["affinity"] else [sweep]
    if not any(arm["capacity"]["low"] for arm in arms):
        return (
            output.REGRESSION
            if all(arm["capacity"]["high"] and not arm["unsettled"] for arm in arms)
            else output.NOT_VALID
        )
    return (
        output.FINE
        if all(arm["capacity"]["high"] or (listed and not arm["unsettled"]) for arm in arms)
        else output.NOT_VALID
    )


def _refuse_ambiguous_users(given: dict[str, Any]) -> None:
    """A level or the highest load may be a rate, for which `1.500` is plain enough. As users, it is not."""
    from loadgen.config.units import refuse_ambiguous_count
    from loadgen.errors import BadInput

    if given.get("by") == "rate" or "rate" in given:
        return
    for name in ("levels", "max_load"):
        loads = given[name] if isinstance(given.get(name), list) else str(given.get(name)).split(",")
        try:
            for load in loads:
                refuse_ambiguous_count(load)
        except ValueError as error:
            raise BadInput(f"{name}: {error}.") from None


@partial(with_flags, flags=_FLAGS | run_flags(without=("sessions", "remote_workers", "listen")))
def sweep(
    workload: WorkloadName = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the sweep in --out.")] = False,
    as_json: output.AsJson = False,
    **flags: Any,
) -> None:
    """Find the highest load that meets the SLOs, and what runs out there."""
    from loadgen.experiments.sweep.experiment import Sweep
    from loadgen.preflight.engine_observer import Unproven
    from loadgen.report.run.progress import Progress
    from loadgen.report.sweep import files as sweep_files
    from loadgen.report.sweep import text as report
    from loadgen.report.words import plain

    given = given_settings(workload, flags)
    _refuse_ambiguous_users(given)
    search = Sweep(given, resume, Progress(announce_once=True))
    try:
        result = search.result(search.run())
    except Unproven as reason:
        result = search.result(str(reason))
    sweep_files.write(search.path, result)
    if as_json:
        output.print_json(result)
    else:
        report.show(result)
        print(f"Results are in {plain(search.path)}: open {sweep_files.PAGE} for the whole report.")
    raise typer.Exit(_status(result, "levels" in given))
