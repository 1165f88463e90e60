"""The measured window, and the work done inside it."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.protocols.timing import Hidden
from loadgen.store.records import Unknown
from loadgen.store.run import Run

_OUTPUT_COLUMNS = ["outcome", "start_s", "ttft_s", "duration_s", "chunks", "chunk_offset"]
_OUTPUT_COLUMNS += ["output_tokens", "hidden_tokens", "usage_fault"]


@dataclass(frozen=True)
class Window:
    start_s: float
    end_s: float
    loaded_s: float  # with --sessions, when users began to run out of work; rates end here

    @property
    def seconds(self) -> float:
        return self.end_s - self.start_s


def ends(calls: pd.DataFrame) -> pd.Series:
    return calls["start_s"] + calls["duration_s"]


def measured_window(run: Run) -> Window:
    """As planned, unless the run or its records ended sooner."""
    if not (planned := run.event("window")):
        return Window(0.0, 0.0, 0.0)
    call_ends, ran_out = ends(run.calls), run.event("ran_out")
    last_call_s = float(call_ends.max()) if len(call_ends) else 0.0
    if closing := run.event("stopped") or run.event("finished"):
        last_s = min(closing["at_s"], last_call_s) if ran_out or run.job.speed else closing["at_s"]
    else:
        last_s = max(last_call_s, run.events[-1]["at_s"])
    start_s = planned["start_s"]
    end_s = max(start_s, min(planned["end_s"] or last_s, last_s))
    loaded_s = min(end_s, ran_out["at_s"]) if ran_out else end_s
    return Window(start_s, end_s, loaded_s if call_ends.between(start_s, loaded_s).any() else end_s)


def no_usage(calls: pd.DataFrame) -> str:
    """Why some of these calls have no token count."""
    if calls["usage_fault"].notna().any():
        return "the server's usage cannot be true for some calls"
    return "the server reported no usage for some calls"


def output_tokens(run: Run, calls: pd.DataFrame, start_s: float, end_s: float, chunk_tokens: float = 1.0) -> Figure:
    """Tokens that arrived in a span, for calls that did not fail. One that was cut off has `chunk_tokens` a chunk."""
    calls = calls[_OUTPUT_COLUMNS]
    calls = calls[calls["outcome"].isin([OK, CANCELLED]) & (ends(calls) >= start_s) & (calls["start_s"] < end_s)]
    if (calls["output_tokens"].isna() & (calls["outcome"] == OK)).any():
        return Unknown(no_usage(calls))
    tokens = calls["output_tokens"].fillna(calls["chunks"] * chunk_tokens)
    inside = (calls["start_s"] >= start_s) & (ends(calls) <= end_s)
    hidden = ~inside & calls["hidden_tokens"].isin([Hidden.BRACKETED, Hidden.UNTIMED])
    by_chunks = ~inside & ~hidden
    weights = (tokens / calls["chunks"].clip(lower=1))[by_chunks].to_numpy()
    edges = (weights[owner[(at >= start_s) & (at < end_s)]].sum() for owner, at in run.arrivals(calls[by_chunks]))
    # Hidden tokens are taken to have come evenly.
    first_s, last_s = (calls["start_s"] + calls["ttft_s"].fillna(0))[hidden], ends(calls)[hidden]
    share_inside = (last_s.clip(start_s, end_s) - first_s.clip(start_s, end_s)) / (last_s - first_s)
    return float(tokens[inside].sum() + sum(edges) + (tokens[hidden] * share_inside).sum())


def throughput(run: Run, calls: pd.DataFrame, window: Window, chunk_tokens: float) -> dict[str, Any]:
    """Rates count what happened inside the window, whenever the call began, and nothing of the drain."""
    start_s, end_s = window.start_s, window.loaded_s
    good = calls["outcome"] == OK
    prefilled_s = calls["start_s"] + calls["ttft_s"].fillna(calls["duration_s"])
    prompts = calls["prompt_tokens"][good & prefilled_s.between(start_s, end_s)]
    ended = good & ends(calls).between(start_s, end_s)
    inside_s = ends(calls).clip(start_s, end_s) - calls["start_s"].clip(start_s, end_s)
    amounts: dict[str, Figure] = {
        "calls_per_s": (inside_s / calls["duration_s"])[good].sum(),  # a call at an edge counts in part
        "turns_per_s": (ended & calls["ends_turn"]).sum(),
        "prompt_tokens_per_s": Unknown(no_usage(calls)) if prompts.isna().any() else prompts.sum(),
        "output_tokens_per_s": output_tokens(run, calls, start_s, end_s, chunk_tokens),
    }
    return {name: ratio(amount, end_s - start_s, "the measured window is empty") for name, amount in amounts.items()}
