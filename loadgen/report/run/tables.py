"""The tables and bars that explain a run, as plain text for any kind of report to lay out."""

from dataclasses import dataclass, field
from typing import Any

from loadgen.analysis.latency.turns import PARTS
from loadgen.report.run import overview
from loadgen.report.run.overview import Summary
from loadgen.report.words import number, seconds, share

CAUSES = {
    "hit": "Served from the cache",
    "new": "Never sent before",
    "rewritten": "Changed by compaction, retrieval, the catalogue or the template",
    "model_switch": "Cached for another model",
    "other_replica": "Cached on another replica",
    "in_flight": "Another call was still computing it",
    "evicted": "This replica had it, and dropped it",
    "unknown": "Routing or eviction: we cannot tell which",
    "uncacheable": "A partial block, or a reply that did not match",
}


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]  # the first heads the rows' labels
    rows: list[list[str]]


@dataclass(frozen=True)
class Bar:
    """Parts of a whole, or the reason that they are unknown."""

    label: str
    note: str
    shares: dict[str, float] = field(default_factory=dict)


def _bar(summary: Summary, label: str, path: str, parts: dict[str, str], note: str) -> Bar:
    values: Any = summary
    for name in path.split("."):
        values = values[name]
    known = {part: values[key] for part, key in parts.items() if values[key] is not None}
    if not (whole := sum(known.values())):
        reasons = (summary["missing"].get(f"{path}.{key}") for key in reversed(parts.values()))
        return Bar(label, f"Unknown: {next(filter(None, reasons), 'nothing ran in the window')}.")
    return Bar(label, note, {part: value / whole for part, value in known.items()})


def split_bars(summary: Summary) -> list[Bar]:
    split, phases = summary["split"], ("prefill", "decode", "idle")
    time, outside = split["gpu_time"], split["request_time"]["outside_engine_share"]
    interval = f"{share(time['prefill_share_low'], 0)} to {share(time['prefill_share_high'], 0)}"
    estimated = f"Estimated. Prefill is {share(time['prefill_share'], 0)} of busy time ({interval})."
    if split["gpu_time_source"] == "engine":
        estimated = f"Timed by the engine. Prefill is {share(time['prefill_share'], 0)} of busy time."
    by_energy = f"Estimated. Prefill is {share(split['energy']['prefill_share'], 0)} of busy energy."
    waited = {part: f"{part}_s" for part in ("queue", "prefill", "decode")}
    gap = "" if outside is None else f" {share(outside)} of the time on our clocks is in none of the engines' counters."
    return [
        _bar(summary, "GPU time", "split.gpu_time", {phase: f"{phase}_s" for phase in phases}, estimated),
        _bar(summary, "GPU energy", "split.energy", {phase: f"{phase}_j" for phase in phases}, by_energy),
        _bar(summary, "Request time, engine", "split.request_time.engine", waited, "From the engines' counters."),
        _bar(
            summary,
            "Request time, client",
            "split.request_time.client",
            waited,
            f"Prefill here is the whole wait for a first token.{gap}",
        ),
    ]


def cache_bar(summary: Summary) -> Bar:
    note = summary["cache"]["note"] or f"The ideal hit rate is {share(summary['cache']['ideal_hit_rate'])}."
    if external := summary["cache"]["external_hit_rate"]:
        note += f" The GPU's cache served {share(summary['cache']['gpu_hit_rate'])}, and other tiers {share(external)}."
    if summary["cache"]["tokens"]["hit"] is None:
        return Bar("Prompt tokens", f"Unknown: {summary['missing']['cache.tokens.hit']}.")
    return _bar(summary, "Prompt tokens", "cache.tokens", {cause: cause for cause in CAUSES}, note)


def turn_bars(summary: Summary) -> list[Bar]:
    parts, times = {part: f"{part}_s" for part in PARTS}, summary["turn_time"]
    notes = [summary["missing"].get(f"turn_time.mean.{part}_s") for part in ("gateway", "queue")]
    caveat = "".join(f" {note[0].upper()}{note[1:]}." for note in notes if note)
    return [
        _bar(summary, label, f"turn_time.{name}", parts, f"{seconds(times[name]['latency_s'])} on average.{extra}")
        for name, label, extra in (("mean", "All turns", caveat), ("slowest_tenth", "Slowest tenth", ""))
    ]


def latency(summary: Summary) -> Table:
    return Table(("", *overview.LATENCY_COLUMNS), overview.latency_rows(summary))


def classes(summary: Summary) -> Table:
    return Table(("Class", *overview.CLASS_COLUMNS), overview.class_rows(summary))


def causes(summary: Summary) -> Table:
    cache = summary["cache"]
    whole = sum(count or 0 for count in cache["tokens"].values())
    rows = [
        [
            f"{cause.replace('_', ' ')}: {meaning[0].lower()}{meaning[1:]}",
            number(count),
            share(count / whole if cache["tokens"]["hit"] is not None else None),
            "" if cause == "hit" else seconds(cache["gpu_seconds"][cause]),
        ]
        for cause, meaning in CAUSES.items()
        if (count := cache["tokens"][cause])
    ]
    return Table(("Cause", "Tokens", "Share", "GPU time (estimated)"), rows)


def hit_rates(summary: Summary, by: str, heading: str) -> Table:
    groups = summary["cache"][by].items()
    rows = [
        [name.replace("_", " "), f"{each['calls']:,}", share(each["hit_rate"])]
        for name, each in groups
        if each["calls"]
    ]
    return Table((heading, "Calls", "Hit rate"), rows)


def replicas(summary: Summary) -> Table:
    def row(name: str, each: dict[str, Any]) -> list[str]:
        time = each["gpu_time"]
        busy = None if time["idle_s"] is None or not time["wall_s"] else 1 - time["idle_s"] / time["wall_s"]
        prefill = (share(each[kind]["prefill_share"], 0) for kind in ("gpu_time", "energy", "request_time"))
        return [
            name,
            f"{each['calls']:,}",
            share(each["hit_rate"]),
            seconds(each["ttft_s"]["p50"]),
            share(busy, 0),
            *prefill,
        ]

    columns = (
        "Replica",
        "Calls",
        "Hit rate",
        "TTFT p50",
        "Busy",
        "Prefill: of GPU time",
        "of energy",
        "of request time",
    )
    return Table(columns, [row(name, each) for name, each in summary["replicas"].items()])


def energy(summary: Summary) -> Table:
    gross, units = summary["energy"], ("joules", "joules_per_output_token", "joules_per_call", "joules_per_session")
    kinds = (("Gross", gross), ("Above idle (estimated)", gross["above_idle"]))
    rows = [
        [label, *(number(values[unit]) for unit in units)] for label, values in kinds if values["joules"] is not None
    ]
    return Table(("Joules", "In the window", "Per output token", "Per call", "Per session"), rows)


def interference(summary: Summary) -> Table:
    rows = [
        [
            name,
            *(f"{seconds(each[side]['tpot_p50_s'])} ({each[side]['calls']:,} calls)" for side in ("apart", "beside")),
            f"{each['slowdown']:.2f}x",
        ]
        for name, each in summary["interference"]["classes"].items()
        if each["slowdown"] is not None
    ]
    return Table(("Median TPOT", "With no long prefill", "Beside one", "Ratio"), rows)
