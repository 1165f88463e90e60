"""A sweep in words, and in the terminal."""

from typing import Any

from loadgen.report import terminal
from loadgen.report.run.tables import Table
from loadgen.report.words import number, plain, seconds, share

Sweep = dict[str, Any]
_LIMITS = {
    "kv_cache": "The KV cache ran out first",
    "prefill": "Prefill ran out first",
    "decode_bandwidth": "Decode bandwidth ran out first",
    "gateway": "The gateway ran out first",
    "prefix_caching_off": "Prefix caching is off",
    "stall": "The fleet stalled",
    None: "What ran out is not known",
}
_EFFECTS = {
    "gain": "is a gain",
    "loss": "is a loss",
    "no_clear_difference": "makes no clear difference",
    None: "has an effect that these levels do not show",
}


def unit(sweep: Sweep) -> str:
    return "users" if sweep["unit"] == "users" else "sessions/s"


def _range(ends: dict[str, float | None]) -> str:
    low, high = (value and number(value) for value in ends.values())
    return f"{low} to {high}" if low and high else f"at least {low}" if low else f"under {high}" if high else "unknown"


def title(sweep: Sweep) -> str:
    bound = ", an upper bound" * sweep["upper_bound"]
    return plain(
        f"{'SIMULATED: ' * sweep['simulated']}Capacity for {sweep['workload']}: {_range(sweep['capacity'])} "
        f"{unit(sweep)}{bound}"
    )


def _arm_sentences(arm: dict[str, Any], sweep: Sweep) -> list[str]:
    (low, high), sentences = arm["capacity"].values(), []
    if low:
        per_gpu = (
            f", or {_range(arm['people_per_gpu'])} for each of {sweep['gpus']} GPUs"
            if (sweep["gpus"] or 0) > 1
            else " on one GPU"
            if sweep["gpus"]
            else " (--gpus gives it per GPU)"
        )
        estimated = "" if arm["people"] == arm["capacity"] else "an estimated "
        repeat = "A repeat confirmed it." if arm["confirmed"] else "It was not confirmed by a repeat."
        sentences.append(
            f"The fleet carries {estimated}{_range(arm['people'])} people at their real duty cycle{per_gpu}. {repeat}"
        )
    if high == 1 and sweep["unit"] == "users":
        sentences.append(
            f"Even one user misses {arm['missed'].rstrip('.')}. No load meets it: loosen the SLO, or use a faster "
            "fleet."
        )
    elif high:
        ran_out = _LIMITS[arm["limit"]]
        sentences.append(
            f"At {number(high)} {unit(sweep)} it missed: {arm['missed'].rstrip('.')}. {ran_out}: {arm['evidence']}."
        )
    else:
        sentences.append("No level missed the SLOs, so the limit was not found.")
    return sentences + [
        f"{number(each['load'])} {unit(sweep)} gave no evidence: {each['why'].rstrip('.')}."
        for each in arm["unsettled"]
    ]


def sentences(sweep: Sweep) -> list[str]:
    lines = [f"The sweep stopped: {sweep['stopped'].rstrip('.')}. Add --resume to go on."] if sweep["stopped"] else []
    if varied := sweep["affinity"]:
        ratio = (
            f": {varied['low']:.2f} to {varied['high']:.2f} times the capacity"
            if varied["low"] and varied["high"]
            else ""
        )
        effect = _EFFECTS[varied["verdict"]]
        lines.append(f"Affinity {effect}{ratio}.")
        lines += [f"With affinity {arm}: {' '.join(_arm_sentences(varied[arm], sweep))}" for arm in ("on", "off")]
    else:
        lines += _arm_sentences(sweep, sweep)
    return [plain(line) for line in lines + [f"This is an upper bound: {why}." for why in sweep["upper_bound_reasons"]]]


def levels(sweep: Sweep) -> Table:
    rows = [
        [
            number(level["load"]) + f", affinity {level['arm']}" * bool(sweep["affinity"]),
            level["verdict"].replace("_", " ") + ", so run longer" * level["lengthened"],
            f"{level['calls']:,}",
            seconds(level["ttft_p50_s"]),
            seconds(level["ttft_p95_s"]),
            number(level["interactivity_p10"]),
            share(level["hit_rate"]),
            number(level["output_tokens_per_s"]),
            number(level["joules_per_output_token"]),
        ]
        for level in sorted(sweep["levels"], key=lambda level: (level["arm"] == "off", level["load"]))
    ]
    return Table(
        (
            unit(sweep).capitalize(),
            "SLOs",
            "Calls",
            "TTFT p50",
            "TTFT p95",
            "Tokens/s p10",
            "Hit rate",
            "Output tokens/s",
            "J/token",
        ),
        rows,
    )


def show(sweep: Sweep) -> None:
    out, content = terminal.console(), levels(sweep)
    out.print(title(sweep), style="bold", soft_wrap=True)
    for sentence in sentences(sweep):
        out.print(sentence, soft_wrap=True)
    out.print()
    out.print(terminal.table(content.columns[1:], content.rows, content.columns[0]))
