"""Cleaning the calls before analysis: dropping impossible token counts, and filling in those that servers omit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.cache import hit_rate as cache
from loadgen.analysis.fleet import agreement as servers
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.protocols.outcome import OK
from loadgen.protocols.too_long import UNEXPLAINED_REFUSALS, LengthRefusals
from loadgen.protocols.usage import Streamed, Usage, UsageFault, checked
from loadgen.store.run import Run

_COUNTS = ["prompt_tokens", "cached_tokens", "output_tokens", "reasoning_tokens"]
_FAULTS = {
    UsageFault.OUTPUT_ABOVE_LIMIT: "more output tokens than max_tokens allowed, or than were streamed",
    UsageFault.OUTPUT_BELOW_STREAMED: "fewer output tokens than were streamed",
    UsageFault.NO_PROMPT: "a prompt of 0 tokens",
    UsageFault.CACHED_ABOVE_PROMPT: "more cached tokens than the prompt had",
    UsageFault.PROMPT_TOO_LONG: "a prompt far longer than the window, or than what we sent",
    UsageFault.SEVERAL: "impossible counts of both the prompt and the output",
}
_PROMPT_FAULTS = [UsageFault.NO_PROMPT, UsageFault.CACHED_ABOVE_PROMPT, UsageFault.PROMPT_TOO_LONG, UsageFault.SEVERAL]
_UNTRUE_CACHED_TOKENS = "the responses' cached tokens cannot be true"


@dataclass(frozen=True)
class CheckedCalls:
    calls: pd.DataFrame
    warnings: list[str]
    agreement: dict[str, Any]  # the responses' counts beside /metrics, before doubtful cached counts were dropped
    no_cached_tokens: str  # the reason to report if no call has a count of cached tokens


def _with_usage_checked(run: Run) -> pd.DataFrame:
    """A run checks usage as it goes, but the folders of earlier releases hold it as it came."""
    calls = run.calls
    if "traits" in run.description["job"]:
        return calls
    output, prompt = calls["output_tokens"], calls["prompt_tokens"]
    doubtful = (output < calls["chunks"]) | (output > calls["planned_output_tokens"]) | (prompt == 0)
    doubtful |= calls["cached_tokens"] > prompt
    calls = calls.copy() if doubtful.any() else calls
    for row in calls.index[doubtful]:
        call = calls.loc[row]
        counts = [None if np.isnan(call[name]) else int(call[name]) for name in (*_COUNTS, "planned_output_tokens")]
        streamed = Streamed(int(call["chunks"]), tool_calls=call["finish_reason"] == "tool_calls")
        usage = checked(Usage(counts[0], counts[1], counts[2], counts[3]), streamed, counts[4], run.job.dialect.api)
        if usage.fault:
            kept = np.array([usage.prompt, usage.cached, usage.output, usage.reasoning], float)
            calls.loc[[row], _COUNTS] = kept
            calls.loc[[row], "usage_fault"] = usage.fault
            calls.loc[[row], "tpot_s"] = np.nan if usage.output is None else call["tpot_s"]
    return calls


def _without_overlong_prompts(calls: pd.DataFrame, window: int | None) -> pd.DataFrame:
    """The margins allow for a --context-window below the true one, a byte tokenizer, and a gateway's own prompt."""
    most_tokens = 10 * calls["planned_prompt_tokens"] + 10_000
    overlong = calls["prompt_tokens"] > (most_tokens.clip(upper=2 * window) if window else most_tokens)
    if not overlong.any():
        return calls
    return calls.assign(
        prompt_tokens=calls["prompt_tokens"].mask(overlong),
        cached_tokens=calls["cached_tokens"].mask(overlong),
        usage_fault=calls["usage_fault"].mask(overlong, UsageFault.PROMPT_TOO_LONG),
    )


def _refused_for_length(calls: pd.DataFrame) -> LengthRefusals:
    refusals = LengthRefusals()
    planned = calls[calls["planned_prompt_tokens"].notna()]
    if planned["outcome"].isin(UNEXPLAINED_REFUSALS).any():
        judged = planned[planned["outcome"].isin([OK, *UNEXPLAINED_REFUSALS])]
        judged = judged.iloc[(judged["start_s"] + judged["duration_s"]).argsort()]
        outputs = judged["planned_output_tokens"].fillna(0)
        for prompt, output, outcome in zip(judged["planned_prompt_tokens"], outputs, judged["outcome"], strict=True):
            refusals.see(prompt, output, accepted=outcome == OK)
    return refusals


def _omits_zero(run: Run, engines: list[ComponentMetrics]) -> bool:
    """Whether the usage leaves cached tokens out when they are 0, as SGLang and LiteLLM's Messages API do."""
    return run.job.dialect.api == "messages" or any(engine.info.get("engine") == "sglang" for engine in engines)


def check_calls(run: Run, engines: list[ComponentMetrics]) -> CheckedCalls:
    calls = _without_overlong_prompts(_with_usage_checked(run), run.job.fit.window)
    warnings = []
    for fault, count in calls["usage_fault"][calls["measured"]].value_counts().items():
        description = _FAULTS.get(fault, "an impossible count")  # type: ignore[call-overload]
        warnings.append(
            f"The usage of {count:,} calls gave {description}. Those counts are unknown, and support no figure."
        )
    if (refusals := _refused_for_length(calls)).found:
        too_long = calls["outcome"].isin(UNEXPLAINED_REFUSALS) & calls["planned_prompt_tokens"].notna()
        calls = calls.assign(outcome=calls["outcome"].mask(too_long, "context_length"))
        warnings.append(
            f"The server refused just the calls of over about {refusals.longest_accepted:,.0f} tokens, so the figures "
            "are of the short calls alone. Give its true window with --context-window."
        )
    if _omits_zero(run, engines) and (calls["cached_tokens"] > 0).any():
        calls = calls.assign(cached_tokens=calls["cached_tokens"].fillna(calls["prompt_tokens"] * 0))
    agreement = servers.agreement(servers.sent(calls), engines)
    doubt = cache.contradicted(agreement)
    if run.job.traits.cold_prompt_cached:
        doubt = (
            "The server reported cached tokens for a prompt that was never sent before, as a decode engine does with "
            "the KV that it is handed. The responses' counts are not used."
        )
    if doubt:
        return CheckedCalls(calls.assign(cached_tokens=np.nan), [*warnings, doubt], agreement, _UNTRUE_CACHED_TOKENS)
    if calls["usage_fault"].isin(_PROMPT_FAULTS).any():
        return CheckedCalls(calls, warnings, agreement, _UNTRUE_CACHED_TOKENS)
    return CheckedCalls(calls, warnings, agreement, cache.not_reported(engines))
