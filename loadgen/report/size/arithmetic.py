"""The estimate of `size` without SLOs, in the terminal."""

from loadgen.report import terminal
from loadgen.report.layout import Fact
from loadgen.report.words import plain
from loadgen.sizing.estimate import FleetEstimate


def show_estimate(estimate: FleetEstimate, people: int) -> None:
    heading = (
        f"ESTIMATE for {people:,} people on {estimate.model}: "
        f"{estimate.running.gpus_with_spare} {estimate.gpu} hold the running calls, "
        f"and {estimate.cached.gpus_with_spare} keep idle sessions cached too. Both counts include a spare replica."
    )
    console = terminal.console()
    console.print(plain(heading), style="bold")
    terminal.show_facts(console, [Fact(step.title, step.text) for step in estimate.steps])
    terminal.show_notes(console, "Note", estimate.notes, "dim")
    terminal.show_notes(console, "Test it with", [estimate.sweep], "")
