"""Planning a replay: which part of a trace to send, and what that will amount to."""

import math
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic import Field

from loadgen.config import units
from loadgen.config.settings import Label, Settings, resolve
from loadgen.config.validation import Strict, validate
from loadgen.errors import BadInput
from loadgen.experiments.prepare import Load, allow_open_files, check_settings, with_workers
from loadgen.preflight.calibration import reused_calibration
from loadgen.preflight.sources import named_telemetry
from loadgen.traces.excerpt import Excerpt, TooLong
from loadgen.traces.source import read_trace
from loadgen.workload.steady import timeline
from loadgen.workload.workload import Workload


class Options(Strict):
    """What `replay` takes beyond the settings of a run."""

    speed: float = Field(default=1.0, ge=0.001, le=1_000_000)
    start: Label | None = None
    to: Label | None = None
    too_long: TooLong = "scale"


def _moment(text: str, flag: str, workload: Workload) -> float:
    """Seconds into the trace, from a length of time or a date."""
    try:
        return units.seconds(text)
    except ValueError:
        pass
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        raise BadInput(f"{flag} takes a time into the trace, such as 90m, or a date like 2026-03-01T09:00.") from None
    if not workload.trace or workload.trace.origin_s is None:
        raise BadInput(f"{flag}: this trace has no dates. Give a time from its start, such as 90m.")
    return max(0.0, (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp() - workload.trace.origin_s)


def _peaks(workload: Workload) -> tuple[int, int]:
    """The most calls in flight and the most agents alive, on a nominal server."""
    calls, agents = list[tuple[float, int]](), list[tuple[float, int]]()
    for session in workload.recorded:
        start_s = max(0.0, session.start_s)
        for spans in timeline(session).values():
            calls += [edge for first, last in spans for edge in ((start_s + first, 1), (start_s + last, -1))]
            agents += [(start_s + spans[0][0], 1), (start_s + spans[-1][1], -1)]
    flying, alive = (max(accumulate(step for _, step in sorted(edges))) for edges in (calls, agents))
    return flying, alive


def plan_replay(given: dict[str, Any]) -> Load:
    """From the flags and the config file together."""
    given = {"start" if name == "from" else name: value for name, value in given.items()}
    options = validate(Options, {name: value for name, value in given.items() if name in Options.model_fields}, "")
    settings: Settings = resolve({name: value for name, value in given.items() if name not in Options.model_fields})
    if settings.users or settings.rate or settings.set:
        raise BadInput("A replay takes its load from the trace. For users or a rate, give the trace to `loadgen run`.")
    check_settings(settings, whole := read_trace(Path(settings.workload).expanduser()))
    from_s = _moment(options.start, "--from", whole) if options.start else 0.0
    to_s = _moment(options.to, "--to", whole) if options.to else math.inf
    sent_to_s = from_s + ((settings.duration or math.inf) + (settings.warmup or 0)) * options.speed
    excerpt = Excerpt(from_s, min(to_s, sent_to_s), options.speed, options.too_long)
    if not (workload := excerpt.of(whole, settings.sessions)).recorded:
        last_s = max(step.blocks.at_s for session in whole.recorded for step in session.steps if step.blocks)
        raise BadInput(f"No call lies between --from and --to. The trace lasts {units.show_seconds(last_s)}.")
    flying, alive = _peaks(workload)
    settings = with_workers(settings, flying, alive)
    allow_open_files(alive / ((settings.workers or 0) + settings.remote_workers if settings.target else 1))
    prompts = [step.prompt_tokens for session in workload.recorded for step in session.steps]
    amounts = (flying, excerpt.counts["calls"], sum(prompts) / len(prompts), 0.0)
    telemetry, reused = named_telemetry(settings), reused_calibration(settings)
    return Load(settings, workload, workload.sample(), set(), telemetry, reused, *amounts, excerpt=excerpt, whole=whole)
