"""What cost the most time, each with its evidence and the setting to try. A healthy run has none.

Time lost is an estimate, in request-seconds: the waiting that calls would have been spared. Findings can overlap.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.cache.hit_rate import reporting_flags
from loadgen.analysis.fleet.engines import answering
from loadgen.analysis.gpu import energy
from loadgen.analysis.gpu.fleet_split import Fleet
from loadgen.analysis.gpu.time_estimate import STALL_S
from loadgen.analysis.gpu.time_split import Split
from loadgen.analysis.window import Window
from loadgen.config.units import show_seconds
from loadgen.protocols.outcome import OK

MAX_FINDINGS = 5
MIN_LOSS = 0.05  # of all request-seconds
MIN_CROWDING = 0.15  # the same, for queueing, stalls and imbalance, of which any busy fleet has a little
MIN_TOKENS = 0.02  # of all prompt tokens
MIN_CALLS = 20
_COLUMNS = ["duration_s", "ttft_s", "gateway_s", "prompt_tokens", "prefix_tokens"]


@dataclass(frozen=True)
class Finding:
    kind: str
    title: str
    evidence: str
    advice: str
    time_lost_s: float | None


@dataclass(frozen=True)
class _Facts:
    summary: dict[str, Any]  # settled: unknowns are None
    calls: pd.DataFrame  # good and measured
    fleet: Fleet
    window: Window

    @property
    def request_s(self) -> float:
        return float(self.calls["duration_s"].sum())


def _cache_texts(summary: dict[str, Any], fleet: Fleet) -> dict[str, tuple[str, str, str]]:
    """By kind: the title, what happened to the tokens, and the advice."""
    sticky = summary["cache"]["stickiness"]
    stayed = "" if sticky is None else f", and {sticky:.0%} of calls stayed on their replica"
    asked = summary["load"]["affinity"]
    return {
        "affinity": (
            "Session affinity is not in effect" if asked else "Without session affinity, hits are lost",
            f"were cached on another replica{stayed}",
            'In LiteLLM, set optional_pre_call_checks: ["session_affinity"]; elsewhere, check --session-header.'
            if asked
            else "Have clients send a session id, and the gateway route by it. --affinity on shows the gain.",
        ),
        "eviction": (
            "The cache is too small for these pauses",
            "had been on the same replica, and were evicted",
            "Add KV memory (--kv-cache-dtype fp8, --gpu-memory-utilization, --kv-offloading-size), or add replicas.",
        ),
        "caching_off": (
            "Prefix caching is turned off",
            "had been sent to the same replica, which keeps no prefix",
            "Start vLLM with --enable-prefix-caching, or SGLang without --disable-radix-cache.",
        ),
        "unknown_loss": (
            "Hits are lost to routing or to eviction",
            "had been sent before but missed, and we cannot tell which of the two it was",
            "Give each engine its own gateway deployment and --metrics, and have it report cached tokens: "
            f"{reporting_flags(fleet.engines)}.",
        ),
        "template": (
            "The chat template rewrites each turn once it is over",
            "were computed again because the template drops a turn's reasoning when the next user message comes",
            "Use a template that keeps earlier reasoning, if the model allows it.",
        ),
        "catalogue": (
            "The tool catalogue changes between calls",
            "were computed again because the tools before them were reordered or filtered",
            "Have the gateway sort the tools, and filter them once for each session.",
        ),
    }


def _cache(facts: _Facts) -> Iterator[Finding]:
    cache, calls = facts.summary["cache"], facts.calls
    tokens = {cause: count or 0 for cause, count in cache["tokens"].items()}
    if cache["tokens"]["hit"] is None or not (computed := sum(tokens.values()) - tokens["hit"]):
        return
    # Prefill delays its own call, and takes its share of the GPU from all the others.
    by_others = (facts.summary["split"]["gpu_time"]["prefill_share"] or 0) * facts.request_s
    waited_s = max((calls["ttft_s"] - calls["gateway_s"].fillna(0)).sum(), by_others)
    off = facts.summary["traits"]["prefix_caching"] is False
    # With sticky sessions, what is left under other_replica is each replica's first sight of a shared prefix.
    lost = {
        "affinity": tokens["other_replica"] if (cache["stickiness"] or 0) < 0.9 else 0,
        "eviction": 0 if off else tokens["evicted"],
        "caching_off": tokens["evicted"] + tokens["unknown"] if off else 0,
        "unknown_loss": 0 if off or cache["tokens_from"] == "some_calls" else tokens["unknown"],
        "catalogue": cache["rewritten_by"].get("catalogue", 0),
        "template": cache["rewritten_by"].get("template", 0),
    }
    for kind, (title, what, advice) in _cache_texts(facts.summary, facts.fleet).items():
        share, lost_s = lost[kind] / sum(tokens.values()), waited_s * lost[kind] / computed
        if share >= MIN_TOKENS and lost_s >= MIN_LOSS * facts.request_s:
            evidence = f"{share:.1%} of prompt tokens, or {lost[kind] / computed:.0%} of all prefill, {what}."
            yield Finding(kind, title, evidence, advice, lost_s)


def _scheduling(facts: _Facts) -> Iterator[Finding]:
    splits = [split for split in facts.fleet.splits if isinstance(split, Split)]
    if (stall_s := sum(split.stall_s for split in splits)) >= MIN_CROWDING * facts.request_s:
        evidence = (
            f"Decoding calls spent {stall_s / facts.request_s:.0%} of all request time in steps that prefill "
            f"stretched past {show_seconds(STALL_S)}."
        )
        advice = "Set --long-prefill-token-threshold, or lower --max-num-batched-tokens. Long prompts will wait longer."
        yield Finding("long_prefills", "Long prefills stall decoding", evidence, advice, stall_s)
    preemptions = sum(engine.get("preemptions") or 0 for engine in facts.summary["engines"])
    if preemptions >= max(2, 0.01 * len(facts.calls)):
        evidence = f"The engines ran out of KV memory {preemptions:,.0f} times in {len(facts.calls):,} calls."
        advice = "Add KV memory (--kv-cache-dtype fp8, --gpu-memory-utilization), or lower --max-num-seqs."
        yield Finding(
            "preemptions",
            "Calls are preempted and recomputed",
            evidence,
            advice,
            sum(s.preempted_s for s in splits) or None,
        )
    # Calls queue during an outage too, which says nothing of capacity.
    stalled_s = sum(stall["seconds"] * stall["calls"] for stall in facts.summary["stalls"]["longest"])
    queue_s = (facts.summary["split"]["request_time"]["queue_s"] or 0) - stalled_s
    if queue_s >= MIN_CROWDING * facts.request_s:
        evidence = f"Calls spent {show_seconds(queue_s / len(facts.calls))} each, on average, waiting to be scheduled."
        advice = "The fleet is past its capacity at this load. Fix any cache finding first, then add replicas."
        yield Finding("queueing", "Calls queue at the engine", evidence, advice, min(queue_s, facts.request_s))


def _gateway(facts: _Facts) -> Iterator[Finding]:
    calls = facts.calls.dropna()
    overhead = calls["gateway_s"].clip(upper=calls["ttft_s"])
    if len(calls) < MIN_CALLS or overhead.median() < 0.02 or overhead.sum() < MIN_LOSS * facts.request_s:
        return
    title, evidence = (
        "The gateway's overhead is large",
        f"It adds {show_seconds(overhead.median())} to the median call.",
    )
    sizes = {"prefix_tokens": "the catalogue", "prompt_tokens": "the prompt"}
    links = {name: overhead.corr(calls[name]) for name in sizes if calls[name].nunique() > 1 and overhead.nunique() > 1}
    if links and links[name := max(links, key=lambda name: links[name])] > 0.5:
        title = f"The gateway's overhead grows with {sizes[name]}"
        evidence += (
            f" Each 10,000 tokens of {sizes[name]} add {show_seconds(np.polyfit(calls[name], overhead, 1)[0] * 1e4)}."
        )
    advice = "Add gateway workers (LiteLLM's --num_workers), and send fewer tools."
    yield Finding("gateway", title, evidence, advice, float(overhead.sum()))


def _balance(facts: _Facts) -> Iterator[Finding]:
    replicas = {name: each for name, each in facts.summary["replicas"].items() if each["output_tokens"]}
    if (count := max(len(facts.summary["replicas"]), len(answering(facts.fleet.engines)))) < 2 or not replicas:
        return
    if any(replica.doubt for replica in facts.fleet.replicas) and len(replicas) < count:
        return
    name = max(replicas, key=lambda name: replicas[name]["calls"])
    hot, others = replicas.pop(name), replicas.values()
    if (share := hot["calls"] / len(facts.calls)) < min(0.75, 2 / count):
        return
    if others:  # at the others' pace
        lost_s = hot["request_s"] - hot["output_tokens"] * sum(o["request_s"] for o in others) / sum(
            o["output_tokens"] for o in others
        )
    else:  # at the pace of its own least crowded calls
        lost_s = hot["request_s"] - hot["output_tokens"] * (hot["tpot_s"]["p50"] or np.inf) / count
    if lost_s >= MIN_CROWDING * facts.request_s and hot["request_s"] > 2 * facts.window.seconds:
        evidence = f"{name} served {share:.0%} of calls, where an even share is {1 / count:.0%}."
        advice = (
            "Place new sessions by load (LiteLLM's routing_strategy: least-busy), and give subagents ids of their own."
        )
        yield Finding("imbalance", "One replica takes most of the load", evidence, advice, lost_s if others else None)


def _throttling(facts: _Facts) -> Iterator[Finding]:
    span, gpus = (facts.window.start_s, facts.window.end_s), facts.fleet.gpus
    slowed = [(gpu, *state) for gpu in gpus if (state := energy.throttled(gpu, facts.window))[0] >= 0.05]
    if not slowed:
        return
    clocks = [(gpu.within("sm_clock_mhz", *span), gpu.series.get("sm_clock_mhz")) for gpu, _, _ in slowed]
    drops = [1 - inside.mean() / whole[1].max() for inside, whole in clocks if whole and len(inside) and inside.any()]
    reasons = ", ".join(sorted({reason for _, _, names in slowed for reason in names}))
    evidence = (
        f"{len(slowed)} of {len(gpus)} GPUs reported {reasons}, in up to {max(s for _, s, _ in slowed):.0%} of samples."
    )
    advice = "Check their cooling and power supply (nvidia-smi -q -d PERFORMANCE,TEMPERATURE), and run again."
    yield Finding(
        "throttling", "The GPU is throttling", evidence, advice, facts.request_s * sum(drops) / len(gpus) or None
    )


def findings(summary: dict[str, Any], calls: pd.DataFrame, fleet: Fleet, window: Window) -> list[dict[str, Any]]:
    facts = _Facts(summary, calls.loc[calls["measured"] & (calls["outcome"] == OK), _COLUMNS], fleet, window)
    if len(facts.calls) < MIN_CALLS:
        return []
    found = [finding for rule in (_cache, _scheduling, _gateway, _balance, _throttling) for finding in rule(facts)]
    found.sort(key=lambda finding: -(finding.time_lost_s or 0))
    return [
        asdict(finding) | {"time_lost_share": finding.time_lost_s and finding.time_lost_s / facts.request_s}
        for finding in found[:MAX_FINDINGS]
    ]
