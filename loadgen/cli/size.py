"""`loadgen size`"""

from typing import Annotated, Any

import typer

from loadgen.cli.flags import flags_of, read_flags, with_config_flag, with_flags
from loadgen.cli.output import AsJson, print_json
from loadgen.config.validation import validate
from loadgen.errors import BadInput
from loadgen.sizing.settings import SizeSettings


@with_flags(after=with_config_flag(flags_of(SizeSettings)))
def size(
    workload: Annotated[
        str | None, typer.Argument(metavar="[WORKLOAD]", help="A profile, a trace or a finished run. Default: copilot.")
    ] = None,
    *,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    from loadgen.report import terminal
    from loadgen.report.layout import Fact
    from loadgen.report.words import plain
    from loadgen.sizing.estimate import estimate_fleet
    from loadgen.sizing.traffic import read_traffic

    layer = read_flags(flags, workload, SizeSettings)
    if "people" not in layer:
        raise BadInput("Say how many people to size for, with --people.")
    settings = validate(SizeSettings, layer, "")
    estimate = estimate_fleet(settings, read_traffic(settings.workload, settings.interactivity))
    if as_json:
        print_json(estimate)
        return

    heading = (
        f"ESTIMATE for {settings.people:,} people on {estimate.model}: "
        f"{estimate.running.gpus_with_spare} {estimate.gpu} hold the running calls, "
        f"and {estimate.cached.gpus_with_spare} keep idle sessions cached too, each with a spare"
    )
    console = terminal.console()
    console.print(plain(heading), style="bold")
    terminal.show_facts(console, [Fact(step.title, step.text) for step in estimate.steps])
    terminal.show_notes(console, "Note", estimate.notes, "dim")
    terminal.show_notes(console, "Test it with", [estimate.sweep], "")
