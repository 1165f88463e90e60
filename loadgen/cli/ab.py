"""`loadgen ab`"""

from typing import Annotated, Any

import typer

from loadgen.cli.flags import WorkloadArgument, flag, flags_of, read_flags, run_flags, with_flags
from loadgen.cli.output import AsJson
from loadgen.config.declaration import Declaration, FlagForm
from loadgen.config.layers import Layer
from loadgen.errors import ExitStatus
from loadgen.experiments.ab.options import AbOptions

# These are no settings of their own: they change `a` and `b`.
_ARM_CHANGES = Declaration(
    "KEY=VALUE", "Any setting for this arm alone, such as model=NAME; repeatable.", FlagForm.REPEATED
)
_OWN_FLAGS = [
    *flags_of(AbOptions, only=("a", "b")),
    flag("a_set", _ARM_CHANGES),
    flag("b_set", _ARM_CHANGES),
    *flags_of(AbOptions, without=("a", "b")),
]


def read_ab_flags(flags: dict[str, Any], workload: str | None) -> Layer:
    from loadgen.experiments.ab.design import arm_layer
    from loadgen.experiments.ab.state import Arm

    shared_flags = {name: value for name, value in flags.items() if name not in ("a", "b", "a_set", "b_set")}
    layer = read_flags(shared_flags, workload, AbOptions)
    for arm in Arm:
        layer[arm.value] = arm_layer(arm, layer.get(arm), url=flags[arm], changes=flags[f"{arm}_set"])
    return layer


@with_flags(before=_OWN_FLAGS, after=run_flags(without=("slo", "remote_workers", "listen")))
def ab(
    workload: WorkloadArgument = None,
    *,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the experiment in --out.")] = False,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    from loadgen.experiments.ab.design import design_ab
    from loadgen.experiments.ab.experiment import AbExperiment
    from loadgen.preflight.engine_observer import Unproven
    from loadgen.report.run.progress import Progress

    design = design_ab(read_ab_flags(flags, workload))
    progress = Progress(announce_once=True)
    experiment = AbExperiment(design, resume, progress)
    why_no_verdict = None
    try:
        experiment.run()
    except Unproven as reason:
        why_no_verdict = str(reason)
    except KeyboardInterrupt:
        progress.note(f"Interrupted. To go on, repeat the command with --resume --out {experiment.path}")
        raise typer.Exit(ExitStatus.INTERRUPTED) from None

    from loadgen.analysis.comparison.verdict import without_verdict
    from loadgen.cli.conclusions import conclude_comparison
    from loadgen.experiments.ab.folder import compare_trials

    if why_no_verdict:
        comparison = without_verdict(why_no_verdict, design.is_simulated)
    else:
        comparison = compare_trials(experiment.path, experiment.state, design.options.tolerance)
    raise typer.Exit(conclude_comparison(comparison, experiment.path, as_json))
