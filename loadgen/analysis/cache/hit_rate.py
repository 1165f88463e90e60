"""The prefix cache: the hit rate achieved, the ideal one, and whether sessions stayed on their replicas."""

from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.analysis.window import no_usage
from loadgen.protocols.outcome import OK
from loadgen.store.job import Job
from loadgen.store.records import Unknown

_REPORTING_FLAGS = {"vllm": "vLLM needs --enable-prompt-tokens-details", "sglang": "SGLang needs --enable-cache-report"}
HEAD_ERROR = 0.05
TEMPLATE_SLACK = 16  # the end of a prompt opens the reply, and may be written otherwise once the reply is history
STICKY = 0.9
MIN_PAIRS = 5


def reporting_flags(engines: list[ComponentMetrics]) -> str:
    """What puts cached tokens in the usage: of these engines, or of any where we do not know them."""
    kinds = {engine.info.get("engine") for engine in engines} & _REPORTING_FLAGS.keys()
    return ", and ".join(flag for kind, flag in _REPORTING_FLAGS.items() if kind in kinds or not kinds)


def not_reported(engines: list[ComponentMetrics]) -> str:
    return f"the server reports no cached tokens ({reporting_flags(engines)})"


def reusable_tokens(calls: pd.DataFrame, block: int) -> pd.Series:
    """Of each prompt, what one cache that never evicts would hold: whatever was sent, or generated, before.

    A server can match more than we claim, for example the system prompt ahead of reordered tools. And the length of
    a head is our estimate, so a hit that comes near it shows where it really ends.
    """
    head, cached = calls["prefix_tokens"].where(calls["prefix"].duplicated(), 0), calls["cached_tokens"]
    near = cached > head * (1 - HEAD_ERROR) - block - TEMPLATE_SLACK
    head = head.where(~near, np.minimum(head, cached + block - 1))
    known = np.maximum(head, calls["shared_tokens"] + calls["shared_reply_tokens"])
    return pd.Series(np.minimum(np.fmax(known, cached), calls["prompt_tokens"]), calls.index)


def stickiness(calls: pd.DataFrame) -> tuple[Figure, int]:
    """The share of calls that reached the replica of their agent's previous call, and how many had one."""
    named = calls.loc[
        calls["replica"].notna() & (calls["phase"] != "probe"), ["session", "agent", "replica", "measured"]
    ]
    if named.empty:
        return Unknown("no response header names the replica"), 0
    if named["replica"].nunique() == 1:
        return Unknown("every response names the same replica, which may stand for several"), 0
    previous = named.groupby(["session", "agent"], sort=False)["replica"].shift()
    pairs = previous.notna() & named["measured"]
    return ratio((previous == named["replica"])[pairs].sum(), pairs.sum(), "no agent made two calls"), int(pairs.sum())


def cache(calls: pd.DataFrame, block: int, no_cached_tokens: str) -> dict[str, Any]:
    good = calls["measured"] & (calls["outcome"] == OK) & calls["prompt_tokens"].notna()
    reported = good & calls["cached_tokens"].notna()
    prompts = calls["prompt_tokens"]
    none = no_usage(calls) if calls["usage_fault"].notna().any() else "no measured call reported its usage"
    sticky, pairs = stickiness(calls)
    return {
        "hit_rate": ratio(
            calls["cached_tokens"][reported].sum(), prompts[reported].sum(), no_cached_tokens if good.any() else none
        ),
        "reported_calls": reported.sum(),
        "ideal_hit_rate": ratio(reusable_tokens(calls, block)[good].sum(), prompts[good].sum(), none),
        "stickiness": sticky,
        "stickiness_pairs": pairs,
    }


def contradicted(agreed: dict[str, Any]) -> str | None:
    """A warning, where the engines counted just our prompts but far other hits than the responses told of."""
    prompts, hits = agreed["prompt_tokens"], agreed["cached_tokens"]
    if any(isinstance(count, Unknown) for row in (prompts, hits) for count in row.values()):
        return None
    excess, excess_prompts = hits["server"] - hits["ours"], prompts["server"] - prompts["ours"]
    slack = HEAD_ERROR * prompts["ours"]
    if min(0, excess_prompts) - slack <= excess <= max(0, excess_prompts) + slack:
        return None
    return (
        f"The responses reported {hits['ours']:,.0f} cached tokens, and /metrics {hits['server']:,.0f}. "
        "The responses' counts are not used."
    )


def cache_warnings(figures: dict[str, Any], good_calls: int, job: Job) -> list[str]:
    warnings, sticky = [], figures["stickiness"]
    if 0 < figures["reported_calls"] < good_calls:
        warnings.append(
            f"The hit rate covers the {figures['reported_calls']} of {good_calls} calls that reported cached tokens. "
            "It is too high if the others had none."
        )
    if (
        job.affinity
        and not isinstance(sticky, Unknown)
        and sticky < STICKY
        and figures["stickiness_pairs"] >= MIN_PAIRS
    ):
        warnings.append(
            f"Session affinity is not in effect: we sent {job.session_header}, and only {sticky:.0%} of calls stayed "
            'on their replica. LiteLLM needs optional_pre_call_checks: ["session_affinity"].'
        )
    return warnings
