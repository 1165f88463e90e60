"""A comparison as plain text, for any kind of report to lay out."""

import math
from typing import Any

from loadgen.report import words
from loadgen.report.run.tables import Table
from loadgen.report.words import ABSENT, number, plain, seconds, share

Comparison = dict[str, Any]
_NAMES = {
    "throughput": "Output tokens/s",
    "cache_hit_rate": "Hit rate",
    "failure_rate": "Failures",
    "stall_rate": "Time stalled",
    "energy_per_token": "Joules per token",
}
_CONTEXT = {
    "gpu_prefill_s_per_call": ("GPU time in prefill, per call (estimated)", seconds),
    "decode_step_s": ("A decode step of the same size (estimated)", seconds),
    "queue_s_per_call": ("Wait in the engine's queue", seconds),
    "gateway_s_per_call": ("Gateway overhead", seconds),
    "busiest_replica_share": ("Busiest replica's share of the work", share),
    "stickiness": ("Calls that stayed on their replica", share),
}


def label(name: str) -> str:
    kind, _, percentile = name.partition("_")
    return _NAMES.get(name) or f"{'Turn' if kind == 'turn' else kind.upper()} {percentile}"


def title(comparison: Comparison) -> str:
    heading = f"{'SIMULATED: ' if comparison['simulated'] else ''}{comparison['verdict'].upper()}"
    if not (trials := comparison["trials"]):
        return f"{heading}: no verdict"
    if "mirror" in comparison:
        return f"{heading}: mirrored traffic, {comparison['mirror']['paired_calls']:,} paired calls"
    load = words.load(**comparison["load"])
    return plain(f"{heading}: {comparison['workload']}, {load}, {trials} trial{'s' * (trials > 1)} of each arm")


def _named(comparison: Comparison, verdict: str) -> str:
    names = [label(name) for name, m in comparison["metrics"].items() if m["gates"] and m["verdict"] == verdict]
    checks = (comparison["behaviour"] or {}).get("checks", {})
    return ", ".join(names + [name.replace("_", " ") for name, check in checks.items() if check["verdict"] == verdict])


def answer(comparison: Comparison) -> list[str]:
    """The verdict in a few sentences."""
    sentences = list(comparison["obstacles"])
    if comparison["verdict"] == "regression":
        sentences.insert(0, f"The new arm is worse than the tolerance in: {_named(comparison, 'regression')}.")
    elif comparison["verdict"] == "pass":
        sentences.append("The new arm is within the tolerance in every metric that gates.")
    elif not sentences:
        more = comparison["more_running"]
        trials = more and math.ceil(more * comparison["trials"])
        fix = f" About {more:g} times as much running ({trials} such trials) should settle it." if more else ""
        sentences.append(f"Not settled: {_named(comparison, 'inconclusive') or 'too few calls to compare'}.{fix}")
    return [plain(sentence) for sentence in sentences + comparison["explanations"]]


def _change(metric: dict[str, Any]) -> tuple[str, str, str]:
    """The change, its interval and the tolerance."""
    if "tolerance" not in metric:
        return ABSENT, "", ""
    if "difference" in metric:
        texts = [
            ABSENT if (v := metric[f"difference{end}"]) is None else f"{v * 100:+.1f}" for end in ("", "_low", "_high")
        ]
        return f"{texts[0]} pt", f"{texts[1]} to {texts[2]}", f"{metric['tolerance'] * 100:g} pt"
    texts = [ABSENT if metric[name] is None else f"{metric[name]:.2f}" for name in ("ratio", "low", "high")]
    return f"{texts[0]}x", f"{texts[1]} to {texts[2]}", f"{metric['tolerance'] * 100:g}%"


def metric_row(name: str, metric: dict[str, Any]) -> list[str]:
    show = share if name.endswith("_rate") else number if name in _NAMES else seconds
    verdict = metric["verdict"].replace("_", " ") + (", better" if metric["better"] else "")
    gated = metric["gates"] or metric["verdict"] == "not_measured"
    return [
        label(name),
        show(metric["base"]),
        show(metric["new"]),
        *_change(metric),
        verdict if gated else "shown only",
    ]


def metrics(comparison: Comparison) -> Table:
    rows = [metric_row(name, metric) for name, metric in comparison["metrics"].items()]
    return Table(("", "Base", "New", "Change", "90% interval", "Tolerance", "Verdict"), rows)


def behaviour(comparison: Comparison) -> Table:
    checked = comparison["behaviour"] or {"checks": {}, "calls": {"new": 0}}
    rows = [
        [
            name.replace("_", " ").capitalize(),
            number(check["base"]),
            number(check["new"]),
            check["verdict"].replace("_", " "),
        ]
        for name, check in checked["checks"].items()
    ]
    return Table((f"Of {checked['calls']['new']} unforced calls", "Base", "New", "Verdict"), rows)


def context(comparison: Comparison) -> Table:
    known = {name: means for name, means in comparison["context"].items() if name in _CONTEXT and any(means.values())}
    return Table(
        ("Mean of the trials", "Base", "New"),
        [[_CONTEXT[n][0], *map(_CONTEXT[n][1], means.values())] for n, means in known.items()],
    )


def differences(comparison: Comparison) -> Table:
    rows = [
        [plain(name), *(plain(value or "none")[:80] for value in sides.values())]
        for name, sides in comparison["differences"].items()
    ]
    return Table(("What differed", "Base", "New"), rows)


def all_tables(comparison: Comparison) -> list[Table]:
    return [table for build in (metrics, behaviour, context, differences) if (table := build(comparison)).rows]


def notes(comparison: Comparison) -> list[str]:
    remarks = [f"{label(name)}: {m['note']}." for name, m in comparison["metrics"].items() if m["note"] and m["gates"]]
    return [plain(note) for note in remarks + comparison["notes"]]
