"""A sweep as plain text, for any kind of report to lay out."""

from loadgen.analysis.capacity.answer import (
    AffinityEffect,
    AffinityVerdict,
    ArmCapacity,
    LoadUnit,
    Range,
    SweepAnswer,
    SweepPrediction,
)
from loadgen.analysis.capacity.level import Affinity, Level
from loadgen.analysis.diagnosis.bottleneck import Resource
from loadgen.report import words
from loadgen.report.layout import Table
from loadgen.report.words import number, plain, seconds, share

UNITS = {LoadUnit.USERS: "users", LoadUnit.RATE: "sessions/s"}
RAN_OUT = {
    Resource.KV_CACHE: "The KV cache ran out first",
    Resource.BATCH_LIMIT: "The limit on running calls (--max-num-seqs) was reached first",
    Resource.PREFILL: "Prefill ran out first",
    Resource.DECODE_BANDWIDTH: "Decode bandwidth ran out first",
    Resource.GATEWAY: "The gateway ran out first",
    Resource.PREFIX_CACHING_OFF: "Prefix caching is off",
    Resource.STALL: "The fleet stalled",
    None: "What ran out is not known",
}
_EFFECTS = {
    AffinityVerdict.GAIN: "is a gain",
    AffinityVerdict.LOSS: "is a loss",
    AffinityVerdict.NO_CLEAR_DIFFERENCE: "makes no clear difference",
    None: "has an effect that these levels do not show",
}
_LEVEL_COLUMNS = ("SLOs", "Calls", "TTFT p50", "TTFT p95", "Tokens/s p10", "Hit rate", "Output tokens/s", "J/token")


def _range(ends: Range) -> str:
    if ends.low and ends.high:
        return f"{number(ends.low)} to {number(ends.high)}"
    if ends.low:
        return f"at least {number(ends.low)}"
    if ends.high:
        return f"under {number(ends.high)}"
    return "unknown"


def _clause(reason: str | None) -> str:
    """A reason that may be a whole sentence, to go inside another."""
    return (reason or "").rstrip(".")


def title(sweep: SweepAnswer) -> str:
    text = f"Capacity for {sweep.workload}: {_range(sweep.first_arm.capacity)} {UNITS[sweep.unit]}"
    if sweep.upper_bound:
        text += ", an upper bound"
    return words.title(text, sweep.simulated, sweep.prediction is not None)


def _per_gpu(arm: ArmCapacity, gpus: int | None) -> str:
    if not gpus:
        return " (--gpus gives it per GPU)"
    if gpus == 1:
        return " on one GPU"
    return f", or {_range(arm.people_per_gpu)} for each of {gpus} GPUs"


def _people_carried(arm: ArmCapacity, gpus: int | None) -> str:
    estimated = "" if arm.people == arm.capacity else "an estimated "
    people = f"{estimated}{_range(arm.people)} people"
    repeat = "A repeat confirmed it." if arm.confirmed else "It was not confirmed by a repeat."
    return f"The fleet carries {people} at their real duty cycle{_per_gpu(arm, gpus)}. {repeat}"


def _first_miss(arm: ArmCapacity, unit: LoadUnit) -> str:
    load = arm.capacity.high
    if not load:
        return "No level missed the SLOs, so the limit was not found."
    missed = _clause(arm.missed)
    if load == 1 and unit == LoadUnit.USERS:
        return f"Even one user misses {missed}. No load meets it: loosen the SLO, or use a faster fleet."
    return f"At {number(load)} {UNITS[unit]} it missed: {missed}. {RAN_OUT[arm.limit]}: {arm.evidence}."


def _arm_sentences(arm: ArmCapacity, unit: LoadUnit, gpus: int | None) -> list[str]:
    lines = []
    if arm.capacity.low:
        lines.append(_people_carried(arm, gpus))
    lines.append(_first_miss(arm, unit))
    lines += [f"{number(level.load)} {UNITS[unit]} gave no evidence: {_clause(level.why)}." for level in arm.unsettled]
    return lines


def _affinity_effect(effect: AffinityEffect) -> str:
    text = f"Affinity {_EFFECTS[effect.verdict]}"
    if effect.low and effect.high:
        text += f": {effect.low:.2f} to {effect.high:.2f} times the capacity"
    return f"{text}."


def _prediction_sentences(prediction: SweepPrediction, unit: LoadUnit, name_the_arm: bool) -> list[str]:
    lines = []
    for arm, ends in prediction.capacity_ranges.items():
        which = f" with affinity {arm}" if name_the_arm else ""
        lines.append(
            f"The range of this prediction{which} is {_range(ends)} {UNITS[unit]}, over {prediction.repeats} more "
            "searches with other seeds, and with costs drawn from their uncertainty."
        )
    return [*lines, f"The twin is {prediction.twin}. {prediction.source}", *prediction.warnings]


def answer(sweep: SweepAnswer) -> list[str]:
    """The capacity in a few sentences."""
    lines = []
    if sweep.stopped:
        lines.append(f"The sweep stopped: {_clause(sweep.stopped)}. Add --resume to go on.")
    if sweep.affinity:
        lines.append(_affinity_effect(sweep.affinity))
        for setting, arm in sweep.affinity.arms.items():
            lines.append(f"With affinity {setting}: {' '.join(_arm_sentences(arm, sweep.unit, sweep.gpus))}")
    else:
        lines += _arm_sentences(sweep.first_arm, sweep.unit, sweep.gpus)
    if sweep.prediction:
        lines += _prediction_sentences(sweep.prediction, sweep.unit, name_the_arm=sweep.affinity is not None)
    lines += [f"This is an upper bound: {why}." for why in sweep.upper_bound_reasons]
    return [plain(line) for line in lines]


def _level_row(level: Level, name_the_arm: bool) -> list[str]:
    load = number(level.load)
    if name_the_arm:
        load += f", affinity {level.arm}"
    verdict = words.spaced(level.verdict)
    if level.lengthened:
        verdict += ", so run longer"
    return [
        load,
        verdict,
        f"{level.calls:,}",
        seconds(level.ttft_p50_s),
        seconds(level.ttft_p95_s),
        number(level.interactivity_p10),
        share(level.hit_rate),
        number(level.output_tokens_per_s),
        number(level.joules_per_output_token),
    ]


def levels(sweep: SweepAnswer) -> Table:
    ordered = sorted(sweep.levels, key=lambda level: (level.arm == Affinity.OFF, level.load))
    rows = [_level_row(level, name_the_arm=sweep.affinity is not None) for level in ordered]
    return Table((UNITS[sweep.unit].capitalize(), *_LEVEL_COLUMNS), rows)
