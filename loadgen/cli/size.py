"""`loadgen size`"""

from functools import partial
from typing import Annotated, Any

import typer

from loadgen.cli import output
from loadgen.cli.options import ONE, given_settings, with_flags

_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "people": (ONE, "N", "At work at the same time."),
    "gpu": (ONE, "h100|h200|rtx4090", "Default: h100."),
    "gpu_memory": (ONE, "SIZE", "For another GPU, such as 48GB."),
    "gpu_bandwidth": (ONE, "SIZE/s", "Likewise, such as 864GB/s."),
    "model": (ONE, "PRESET|FILE", "Such as qwen3-coder-30b or llama-3.3-70b, or a config.json."),
    "layers": (ONE, "N", "In place of --model, with the next three."),
    "kv_heads": (ONE, "N", "Key and value heads."),
    "head_size": (ONE, "N", "Such as 128."),
    "weights": (ONE, "SIZE", "As they are loaded, such as 30GB."),
    "kv_dtype": (ONE, "bf16|fp8", "Default: bf16."),
    "duty_cycle": (ONE, "SHARE", "How much of the time a person's agent is waiting on calls. Default: the workload's."),
    "in_flight": (ONE, "N", "With --duty-cycle: calls that a busy person has open. Default: 1."),
    "context": (ONE, "N", "Tokens to hold for each running sequence. Default: the workload's p95."),
    "session_tokens": (ONE, "N", "Tokens of an idle session. Default: the workload's mean prompt."),
    "shared_prefix": (ONE, "N", "Of those, what all sessions have in common."),
    "interactivity": (ONE, "TOKENS_PER_S", "Wanted for each call. Default: 20."),
    "tensor_parallel": (ONE, "N", "GPUs in a replica. Default: whichever of 1, 2, 4 and 8 needs the fewest."),
    "config": (ONE, "FILE", "YAML that gives any of these flags. Flags win."),
}


@partial(with_flags, flags=_FLAGS)
def size(
    workload: Annotated[
        str | None, typer.Argument(metavar="[WORKLOAD]", help="A profile, a trace or a finished run. Default: copilot.")
    ] = None,
    as_json: output.AsJson = False,
    **flags: Any,
) -> None:
    """Estimate the GPUs and gateway workers for a team, and show every step."""
    from loadgen.config.validation import validate
    from loadgen.errors import BadInput
    from loadgen.report import terminal
    from loadgen.report.words import plain
    from loadgen.sizing import fleet
    from loadgen.sizing.inputs import Question, traffic

    if "people" not in (given := given_settings(workload, flags)):
        raise BadInput("Say how many people to size for, with --people.")
    answer = fleet.size(question := validate(Question, given, ""), traffic(question))
    if as_json:
        output.print_json(answer)
        return
    out, gpus = terminal.console(), [answer[fleet]["gpus_with_spare"] for fleet in ("running", "cached")]
    heading = f"{gpus[0]} {answer['gpu']} hold the running calls, and {gpus[1]} keep idle sessions cached too"
    out.print(
        plain(f"ESTIMATE for {question.people:,} people on {answer['model']}: {heading}, each with a spare"),
        style="bold",
    )
    terminal.show_facts(out, answer["steps"])
    terminal.show_notes(out, "Note", answer["notes"], "dim")
    terminal.show_notes(out, "Test it with", [answer["sweep"]], "")
