"""`loadgen ab`"""

from functools import partial
from typing import Annotated, Any

import typer

from loadgen.cli import output
from loadgen.cli.compare import Tolerances, conclude
from loadgen.cli.options import WorkloadName, given_settings, with_run_flags

_TEXT_SETTINGS = ("tag", "model", "header")
_ARM = typer.Option(metavar="KEY=VALUE", help="Any setting for this arm alone, such as model=NAME; repeatable.")
_DEPLOY = typer.Option(metavar="COMMAND", help="A shell command that restarts the fleet as this arm.")


def _arm(given: Any, url: str | None, pairs: list[str] | None, flag: str) -> Any:
    """In a config file an arm is its URL, or a map of settings."""
    from loadgen.config.layers import arm_settings, combine
    from loadgen.config.validation import assignments

    settings = {"target": given} if isinstance(given, str) else given or {}
    if not isinstance(settings, dict):
        return settings  # to be refused with the other options
    settings = arm_settings(settings)
    for pair in pairs or []:
        settings = combine(settings, arm_settings(assignments([pair], flag, _TEXT_SETTINGS)))
    return settings if url is None else settings | {"target": url}


@partial(with_run_flags, without=("slo", "remote_workers", "listen"))
def ab(
    workload: WorkloadName = None,
    a: Annotated[str | None, typer.Option("--a", metavar="URL", help="The base arm.")] = None,
    b: Annotated[str | None, typer.Option("--b", metavar="URL", help="The new arm.")] = None,
    a_set: Annotated[list[str] | None, _ARM] = None,
    b_set: Annotated[list[str] | None, _ARM] = None,
    vary: Annotated[
        str | None, typer.Option(metavar="affinity", help="Compare affinity off (base) with on (new).")
    ] = None,
    trials: Annotated[str | None, typer.Option(metavar="N", help="For each arm. Default: 6.")] = None,
    tolerance: Tolerances = None,
    tool_checks: Annotated[
        str | None, typer.Option(metavar="N", help="Unforced calls for each arm. Default: 12.")
    ] = None,
    deploy_a: Annotated[str | None, _DEPLOY] = None,
    deploy_b: Annotated[str | None, _DEPLOY] = None,
    deploy_timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Default: 15m.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the experiment in --out.")] = False,
    as_json: output.AsJson = False,
    **flags: Any,
) -> None:
    """Run the same sessions on two arms, in alternating trials, and give a verdict."""
    from loadgen.analysis.comparison import verdict
    from loadgen.analysis.comparison.trial import read_arm
    from loadgen.experiments.ab.design import design
    from loadgen.experiments.ab.experiment import Experiment
    from loadgen.preflight.engine_observer import Unproven
    from loadgen.report.run.progress import Progress

    own = {"vary": vary, "trials": trials, "tolerance": tolerance, "tool_checks": tool_checks}
    given = given_settings(
        workload, flags | own | {"deploy_a": deploy_a, "deploy_b": deploy_b, "deploy_timeout": deploy_timeout}
    )
    plan = design(
        given | {"a": _arm(given.get("a"), a, a_set, "--a-set"), "b": _arm(given.get("b"), b, b_set, "--b-set")}
    )
    experiment = Experiment(plan, resume, progress := Progress(announce_once=True))
    try:
        experiment.run()
    except Unproven as reason:
        raise conclude(verdict.withheld(str(reason), not plan.arms["a"].target), [], experiment.path, as_json) from None
    except KeyboardInterrupt:
        progress.note(f"Interrupted. To go on, repeat the command with --resume --out {experiment.path}")
        raise typer.Exit(output.INTERRUPTED) from None
    arms = read_arm(experiment.path / "a"), read_arm(experiment.path / "b")
    comparison = verdict.compare(*arms, plan.options.tolerance)
    comparison["notes"][:0] = [experiment.proof] if experiment.proof else []
    raise conclude(comparison, verdict.pair_up(*arms), experiment.path, as_json)
