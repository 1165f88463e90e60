"""The verdict of a mirror. The shadow may have less load, and never has the primary's replies in its cache."""

from typing import Any

import numpy as np

from loadgen.analysis.comparison import explain, work
from loadgen.analysis.comparison.metrics import (
    INCONCLUSIVE,
    NOT_MEASURED,
    PASS,
    REGRESSION,
    Pairs,
    Tolerance,
    measure,
    overall,
)
from loadgen.analysis.comparison.replies import paired
from loadgen.analysis.comparison.trial import Trial
from loadgen.analysis.comparison.verdict import heading, more_running
from loadgen.analysis.figures import settle

LIKE_LOAD = 1.1  # times, either way
_MIN_REPLY_SHARE = 0.5
_MAX_TPOT_QUEUEING = 1.2  # a decoding call waits in no queue, and the prefill beside it is already allowed for
_OTHER_TRAFFIC = 0.05  # of the tokens in /metrics


def _loads(
    trials: tuple[Trial, Trial], replicas: tuple[int | None, int | None], counts: dict[str, Any]
) -> dict[str, Any]:
    """Calls a second on each replica, with whatever else /metrics shows that it served."""
    found = [given or len(trial.summary["engines"]) or None for given, trial in zip(replicas, trials, strict=True)]
    seconds, loads = trials[0].summary["window"]["seconds"] + trials[0].description["job"]["warmup_s"], {}
    sent = (counts["calls"] + sum(counts["unrecorded"].values()), counts["copied"])
    for side, trial, calls, count in zip(("primary", "shadow"), trials, sent, found, strict=True):
        other = trial.summary["agreement"]["foreign_share"] or 0.0
        rate = calls / max(seconds, 1e-9) / (1 - min(other, 0.999) if other > _OTHER_TRAFFIC else 1)
        count = count or next(filter(None, found), 1)
        loads[side] = {"replicas": count, "calls_per_s_per_replica": rate / count}
    primary, shadow = (side["calls_per_s_per_replica"] for side in loads.values())
    ratio = shadow / primary if primary else None
    matching = counts["copied"] / counts["calls"] / ratio if ratio else None
    return loads | {"ratio": ratio, "matching_sample": matching, "replicas_assumed": None in found}


def _unlike(load: dict[str, Any]) -> list[str]:
    if not (ratio := load["ratio"]) or 1 / LIKE_LOAD <= ratio <= LIKE_LOAD:
        return []
    sample = load["matching_sample"]
    fix = (
        f"--sample {min(1, sample):.2g} would match them"
        if sample <= LIKE_LOAD
        else "No sample matches them: use fewer shadow replicas"
    )
    return [f"Each shadow replica had {ratio:.2f} times the load of a primary one, so latency is not compared. {fix}."]


def _doubt_regressions(metrics: dict[str, Any], pairs: Pairs, queueing: float) -> None:
    """With no cached tokens reported, no allowance can be made, and the replies could explain any TTFT."""
    blind = any(trial.calls["cached"].isna().mean() > 0.5 for trial in pairs[0])
    for name, metric in metrics.items():
        if name.startswith(("ttft", "tpot")) and metric["verdict"] == REGRESSION and metric["low"]:
            most = queueing if name.startswith("ttft") else min(queueing, _MAX_TPOT_QUEUEING)
            explained = metric["low"] <= (1 + metric["tolerance"]) * most or (blind and name.startswith("ttft"))
            note = (
                "the prefill of the primary's replies could explain this"
                + ", and no cached tokens are reported" * blind
            )
            metric |= {"verdict": INCONCLUSIVE, "note": note} if explained else {}


def _obstacles(pairs: Pairs, counts: dict[str, Any]) -> list[str]:
    ((base, new),) = pairs
    obstacles = work.invalid_runs(pairs) + work.not_the_engine(pairs, "gateway_cache", "key_limit", "fallback")
    if counts["dropped"]:
        obstacles.append(
            f"{counts['dropped']:,} copies were dropped because the shadow's backlog was full (--backlog)."
        )
    if counts["unpaired_failures"] > 0.01 * counts["copied"]:
        obstacles.append(f"The shadow failed {counts['unpaired_failures']:,} first calls that the primary answered.")
    both = ~base.calls["failed"] & ~new.calls["failed"]
    lengths = [calls["output"].fillna(calls["chunks"])[both].sum() for calls in (base.calls, new.calls)]
    if lengths[1] < _MIN_REPLY_SHARE * lengths[0]:
        obstacles.append("The shadow's replies were under half as long as the primary's, so it did much less work.")
    return obstacles


def _notes(pairs: Pairs, load: dict[str, Any], allowed: dict[str, float]) -> list[str]:
    sides = [
        f"{load[s]['calls_per_s_per_replica']:.3g} on each of {load[s]['replicas']} ({s})"
        for s in ("primary", "shadow")
    ]
    notes = [
        f"Calls a second per replica: {' and '.join(sides)}.",
        "Base is the primary, and new the shadow. The warm-up and each agent's first copied call are left out.",
        f"The shadow is credited with {allowed['reply_tokens']:,.0f} tokens of replies that only the primary had "
        f"cached, which takes an estimated {np.nan_to_num(allowed['ttft_s']) * 1000:.1f} ms off its mean TTFT.",
        "One window cannot show noise that lasts longer than it does. Answer quality was not tested.",
    ]
    if load["replicas_assumed"]:
        notes.append("Both sides are assumed to have as many replicas. Give --primary-replicas and --shadow-replicas.")
    if allowed["tpot_from_chunks"]:
        notes.append(f"{allowed['tpot_from_chunks']:,} calls had no usage, so their TPOT is estimated from chunks.")
    return notes + [
        f"{arm}: {text}"
        for arm, trial in zip(("Primary", "Shadow"), pairs[0], strict=True)
        for text in trial.summary["warnings"]
    ]


def compare(
    primary: Trial, shadow: Trial, replicas: tuple[int | None, int | None], counts: dict[str, Any], tolerance: Tolerance
) -> tuple[dict[str, Any], Pairs]:
    load = _loads((primary, shadow), replicas, counts)
    base, new, allowed = paired(primary, shadow, load["shadow"]["replicas"])
    pairs = [(base, new)]
    metrics = {name: m for name, m in measure(pairs, tolerance).items() if not name.startswith(("turn", "throughput"))}
    metrics["energy_per_token"]["gates"] = False  # the replies differ, and so does the work
    unlike, obstacles, means = _unlike(load), _obstacles(pairs, counts), explain.context([(primary, shadow)])
    means["gpu_prefill_s_per_token"] = dict.fromkeys(("base", "new"))  # the shadow's cold calls would count in it
    _doubt_regressions(metrics, pairs, allowed["queueing"])
    if any(reason.startswith("The client") for reason in shadow.summary["invalid_reasons"]):
        unlike.append("The mirror was too busy to time the shadow, so latency is not compared. Run more instances.")
    for name, metric in metrics.items() if unlike else ():
        lighter_and_worse = name == "cache_hit_rate" and metric["verdict"] == REGRESSION and load["ratio"] < 1
        if name != "failure_rate" and metric["verdict"] != NOT_MEASURED and not lighter_and_worse:
            metric |= {"verdict": INCONCLUSIVE, "better": False, "more_running": None, "note": ""}
    verdict = overall(metrics)
    comparison = heading(INCONCLUSIVE if verdict == PASS and obstacles else verdict, pairs) | {
        "obstacles": unlike + obstacles,
        "more_running": None if obstacles else more_running(metrics),
        "metrics": metrics,
        "behaviour": None,
        "explanations": [] if unlike else explain.explanations(pairs, metrics, means),
        "context": means,
        "differences": work.differences(pairs),
        "notes": _notes(pairs, load, allowed),
        "commands": {},
        "mirror": {"load": load, "allowed": allowed, "paired_calls": len(base.calls)},
    }
    return dict(settle(comparison, {})), pairs
