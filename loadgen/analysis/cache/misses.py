"""The cache's causes summed over the window, what each cost, and the hit rate in each situation."""

from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.cache.causes import CAUSES
from loadgen.analysis.cache.traits import TEMPLATE_REWRITE
from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.protocols.outcome import OK
from loadgen.store.records import Unknown
from loadgen.workload.session import MAIN

IDLE_BINS = {"under 1 s": 1, "1-10 s": 10, "10-60 s": 60, "1-5 min": 300, "5-15 min": 900, "over 15 min": np.inf}
_FROM_TOTALS = (
    "No call has a usable count of cached tokens, so hits are from /metrics totals. Eviction and in-flight losses are "
    "under unknown, and there is no hit rate by situation or idle time."
)
_FROM_SOME = "Some calls gave no cached tokens. What they might have hit is under unknown, less any hits in /metrics."


def _rate(calls: pd.DataFrame, chosen: pd.Series, no_cached_tokens: str) -> dict[str, Any]:
    reported = chosen & calls["cached_tokens"].notna()
    cached, prompts = (calls[name][reported].sum() for name in ("cached_tokens", "prompt_tokens"))
    return {
        "calls": chosen.sum(),
        "hit_rate": ratio(cached, prompts, no_cached_tokens if chosen.any() else "no such call"),
    }


def _totals(
    table: pd.DataFrame, good: pd.Series, server_rate: Figure, no_cached_tokens: str
) -> tuple[dict[str, Figure], str]:
    reported = good & table["hit"].notna()
    if not good.any():
        return Unknown("no measured call reported its usage").each(*CAUSES), "none"
    tokens = {cause: table[cause][good].sum() for cause in CAUSES}
    if reported.sum() == good.sum():
        return tokens, "calls"
    if isinstance(server_rate, Unknown):
        unknown = Unknown(f"{no_cached_tokens}, and {server_rate.reason}").each(
            "hit", "unknown", "evicted", "in_flight"
        )
        return (tokens, "some_calls") if reported.any() else (tokens | unknown, "none")
    # The engines' hits come out of what the replica should have had, then out of what we had ruled out.
    left = max(0, round(server_rate * sum(tokens.values())) - tokens["hit"])
    for cause in ("unknown", "uncacheable", "other_replica", "rewritten", "new", "model_switch"):
        moved = min(left, tokens[cause])
        tokens[cause], tokens["hit"], left = tokens[cause] - moved, tokens["hit"] + moved, left - moved
    if reported.any():
        return tokens, "some_calls"
    return tokens | Unknown("without cached tokens per call it is under unknown").each(
        "evicted", "in_flight"
    ), "metrics"


def misses(
    calls: pd.DataFrame,
    table: pd.DataFrame,
    earlier: np.ndarray,
    server_rate: Figure,
    prefill_s: Figure,
    no_cached_tokens: str,
) -> dict[str, Any]:
    """`server_rate` is the hit rate from /metrics, where that counted our calls alone."""
    good = calls["measured"] & (calls["outcome"] == OK) & calls["prompt_tokens"].notna()
    tokens, source = _totals(table, good, server_rate, no_cached_tokens)
    computed = sum(count for cause, count in tokens.items() if cause != "hit" and not isinstance(count, Unknown))
    each_s = tokens["hit"] if isinstance(tokens["hit"], Unknown) else ratio(prefill_s, computed, "nothing was computed")
    main, kind = calls["agent"] == MAIN, calls["wait_kind"]
    situations = {
        "within_turn": main & (kind == "tool"),
        "across_turns": main & (kind == "think"),
        "session_start": main & (kind == "start"),
        "subagents": ~main,
    }
    # After a one-token priming call the real idle time is the planned one, not the time since that call.
    since = calls["start_s"] - (calls["start_s"] + calls["duration_s"]).to_numpy()[earlier]
    idle_s = np.maximum(since, calls["wait_s"]).where(
        (earlier >= 0) & (calls["rewrite"].fillna(TEMPLATE_REWRITE) == TEMPLATE_REWRITE)
    )
    bins = pd.cut(idle_s, [-np.inf, *IDLE_BINS.values()], labels=False)
    return {
        "tokens": {cause: count if isinstance(count, Unknown) else round(count) for cause, count in tokens.items()},
        "tokens_from": source,
        "note": {"metrics": _FROM_TOTALS, "some_calls": _FROM_SOME}.get(source, ""),
        "gpu_seconds": {
            cause: next((each for each in (count, each_s) if isinstance(each, Unknown)), None) or count * each_s  # type: ignore[operator]
            for cause, count in tokens.items()
            if cause != "hit"
        },
        "rewritten_by": table["rewritten"][good]
        .groupby(calls["rewrite"][good])
        .sum()
        .loc[lambda sums: sums > 0]
        .to_dict(),
        "by_situation": {name: _rate(calls, good & chosen, no_cached_tokens) for name, chosen in situations.items()},
        "by_idle": {
            label: _rate(calls, good & (bins == place), no_cached_tokens) for place, label in enumerate(IDLE_BINS)
        },
    }
