"""What one level of a sweep shows, and what ran out at a level that missed."""

from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.capacity.search import HELD, MET, MISSED, THIN
from loadgen.analysis.client.validity import ProblemKind
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.store.stop import StopCause

Summary = dict[str, Any]
_OF_LOAD = ("overloaded", "rate_limited", "timeout", "abandoned", "server_error", "stream_error", "connection_lost")
_WORTH_CACHING = 0.2  # of the prompt tokens
_PARTS, _MIN_PART_CALLS = 4, 15
_DRIFT, _DRIFT_POINTS, _DRIFT_S = 1.5, 0.05, {"ttft_s": 0.05, "tpot_s": 0.002}
_NOT_THE_FLEET = {
    "key_limit": "the key's own limit refused calls",
    "gateway_cache": "the gateway's response cache answered",
}


def drift(calls: pd.DataFrame, window: dict[str, float]) -> tuple[str, bool] | None:
    """A figure that moved one way through all four quarters of the window, and whether for the worse."""
    good = calls[calls["measured"] & (calls["outcome"] == OK)]
    parts = good.groupby(
        ((good["start_s"] - window["start_s"]) / max(window["seconds"], 1e-9) * _PARTS).astype(int).clip(0, _PARTS - 1)
    )
    if len(parts) < _PARTS or parts.size().min() < _MIN_PART_CALLS:
        return None
    missed = 1 - parts["cached_tokens"].sum(min_count=1) / parts["prompt_tokens"].sum()
    for name, values in {
        "ttft_s": parts["ttft_s"].median(),
        "tpot_s": parts["tpot_s"].median(),
        "hit rate": missed,
    }.items():
        steps, low, high = np.diff(values), values.min(), values.max()
        if (
            ((steps > 0).all() or (steps < 0).all())
            and high > _DRIFT * low
            and high - low > _DRIFT_S.get(name, _DRIFT_POINTS)
        ):
            return name.replace("ttft_s", "TTFT").replace("tpot_s", "TPOT"), bool(steps[0] > 0)
    return None


def overloaded(calls: pd.DataFrame, summary: Summary, stop_cause: str | None) -> bool:
    """Whether a level that stopped early says something of load. A bad key, a budget or a cooldown does not."""
    failures = calls["outcome"][calls["phase"].isin(["warmup", "measure"]) & ~calls["outcome"].isin([OK, CANCELLED])]
    if stop_cause != StopCause.FAILURES or failures.empty or (failures == "cooldown").any():
        return False
    return failures.mode().iloc[0] in _OF_LOAD or "key_limit" in summary["calls"]["failures"]


def verdict(summary: Summary, drifting: tuple[str, bool] | None, server_stopped_it: bool) -> tuple[str, str, float]:
    """The verdict, why, and how many times longer a level might settle it: 1 where that would not help."""
    failures, rules = summary["calls"]["failures"], summary["slo"]["rules"]
    held = [text for kind, text in _NOT_THE_FLEET.items() if kind in failures]
    problems = zip(summary["invalid_kinds"], summary["invalid_reasons"], strict=True)
    held += [reason for kind, reason in problems if kind == ProblemKind.CLIENT]
    missed = [rule["slo"] for rule in rules if rule["met"] is False or rule["certain_miss"]]
    if held:
        return HELD, held[0], 1
    if server_stopped_it or (summary["calls"]["total"] and not summary["calls"]["ok"]):
        return MISSED, summary["invalid_reasons"][0], 1
    if stalled := [rule for rule in rules if rule["stalled"]]:
        return MISSED, f"{', '.join(missed)}, since {stalled[0]['note']}", 1
    if drifting and (drifting[1] != bool(missed)):  # time could turn the verdict
        return HELD, f"the {drifting[0]} was still {'worsening' if drifting[1] else 'improving'}", 2
    if missed:
        return MISSED, ", ".join(missed), 1
    if unsettled := [rule for rule in rules if rule["met"] is None]:
        why = f"{unsettled[0]['slo']}: {unsettled[0]['note']}"
        if any(rule["needed"] is None for rule in unsettled):
            return HELD, why, 1
        return THIN, why, max(2, *(1.3 * rule["needed"] / max(1, rule["samples"]) for rule in unsettled))
    return (MET, "", 1) if summary["valid"] else (HELD, summary["invalid_reasons"][0], 1)


def _peak(summary: Summary, name: str) -> float | None:
    values = [engine.get(name) for engine in summary["engines"]]
    return max(
        (v["max"] if isinstance(v, dict) else v for v in values if v is not None and v != {"mean": None, "max": None}),
        default=None,
    )


def _gateway(summary: Summary, gateway_s: float | None) -> str | None:
    calls, ttft_s = summary["calls"], summary["ttft_s"]["mean"] or summary["ttft_s"]["p50"]
    if gateway_s and ttft_s and gateway_s > ttft_s / 2:
        return f"the gateway took {min(1.0, gateway_s / ttft_s):.0%} of the wait for a first token"
    refused = sum(calls["failures"].get(kind, {}).get("count", 0) for kind in ("overloaded", "rate_limited"))
    if refused > 0.01 * calls["total"] and (_peak(summary, "waiting") or 0) <= 1 and summary["engines"]:
        return f"{refused:,} calls were refused while the engines had no queue"
    return None


def _caching_off(summary: Summary) -> str | None:
    ideal = summary["cache"]["ideal_hit_rate"] or 0
    if summary["traits"]["prefix_caching"] is False and ideal > _WORTH_CACHING:
        return f"{ideal:.0%} of prompt tokens had been sent before, and all were computed again"
    return None


def _kv_cache(summary: Summary) -> str | None:
    tokens = {cause: count or 0 for cause, count in summary["cache"]["tokens"].items() if cause != "hit"}
    computed, lost = sum(tokens.values()), tokens["evicted"] + tokens["unknown"] * summary["load"]["affinity"]
    if lost > computed / 4:
        doubt = "" if tokens["evicted"] else ", or on another replica"
        return f"{lost / computed:.0%} of the prefill was of prefixes that were evicted{doubt}"
    if (preempted := _peak(summary, "preemptions")) or (
        (_peak(summary, "kv_usage") or 0) > 0.9 and _peak(summary, "waiting")
    ):
        return "running calls filled the KV memory" + (", and some were preempted" if preempted else "")
    return None


def limit(summary: Summary, gateway_s: float | None) -> tuple[str | None, str]:
    """What ran out, and the evidence. Eviction comes before prefill, since it is what multiplies prefill."""
    missed = [rule for rule in summary["slo"]["rules"] if rule["met"] is False or rule["certain_miss"]]
    if any(rule["stalled"] for rule in missed):
        return "stall", f"calls waited and got nothing for {summary['stalls']['share']:.0%} of the window"
    if evidence := _gateway(summary, gateway_s):
        return "gateway", evidence
    if evidence := _caching_off(summary):
        return "prefix_caching_off", evidence
    if evidence := _kv_cache(summary):
        return "kv_cache", evidence
    metrics = {rule["metric"] for rule in missed}
    if metrics <= {"errors", "hit_rate"}:
        return None, "calls failed or missed the cache, and nothing that we measured had run out"
    if (share := summary["split"]["gpu_time"]["prefill_share"]) is not None:
        seen = f"prefill took an estimated {share:.0%} of busy GPU time, and decode {1 - share:.0%}"
        return "prefill" if share > 0.5 or metrics == {"ttft"} else "decode_bandwidth", seen
    if metrics == {"ttft"}:
        return "prefill", "only the wait for a first token missed; with the GPU time unknown, that is a guess"
    return None, f"the GPU time is not known: {summary['missing']['split.gpu_time.prefill_share']}"


def row(summary: Summary) -> dict[str, Any]:
    """A level's figures, flat."""
    latencies = {f"{name}_{p}_s": summary[f"{name}_s"][p] for name in ("ttft", "tpot") for p in ("p50", "p95")}
    return latencies | {
        "calls": summary["calls"]["total"],
        "failed": summary["calls"]["failed"],
        "stalled_share": summary["stalls"]["share"],
        "attempts_per_call": summary["retries"]["attempts_per_call"],
        "calls_per_s": summary["throughput"]["calls_per_s"],
        "output_tokens_per_s": summary["throughput"]["output_tokens_per_s"],
        "goodput_calls_per_s": summary["slo"]["goodput"]["calls_per_s"],
        "interactivity_p50": summary["interactivity"]["p50"],
        "interactivity_p10": summary["interactivity"]["p10"],
        "hit_rate": summary["cache"]["hit_rate"],
        "prefill_share": summary["split"]["gpu_time"]["prefill_share"],
        "joules_per_output_token": summary["energy"]["joules_per_output_token"],
        "gpus": summary["energy"]["gpus"] if summary["energy"]["joules_per_output_token"] else None,
        "scale": summary["plan"]["scale"],
        "simulated": summary["simulated"],
    }
