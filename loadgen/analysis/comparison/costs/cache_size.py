"""How many tokens a replica's prefix cache holds: as filling it showed, or else as /metrics says."""

from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean

import pandas as pd

from loadgen.analysis.comparison.costs.rounds import CallRow, good_cost_calls, hit_cache, least_ttft_s
from loadgen.store.cost_rounds import CostCall

_LEAST_HITS = 4  # fewer may be luck in routing


@dataclass(frozen=True)
class CacheSize:
    tokens: float
    error_tokens: float = 0.0  # either way
    is_lower_bound: bool = False  # the time ran out before it overflowed
    was_filled: bool = False


def _recalled(recalls: list[CallRow], fills: dict[str, CallRow], least_s: float) -> CacheSize | None:
    """None unless the newest prompts hit and all the older ones missed, as in one cache."""
    hits = [hit_cache(row, fills[row.agent], least_s) for row in recalls]
    kept = len(list(takewhile(bool, hits)))
    if kept < _LEAST_HITS or any(hits[kept:]):
        return None
    tokens_each = recalls[0].planned_prompt_tokens
    return CacheSize(kept * tokens_each, tokens_each / 2, is_lower_bound=all(hits), was_filled=True)


def _filled(calls: pd.DataFrame) -> CacheSize | None:
    rows = good_cost_calls(calls[calls["workload"].isin([CostCall.ALONE, CostCall.FILL, CostCall.RECALL])])
    fills = {row.agent: row for row in rows if row.workload == CostCall.FILL}
    recalls: dict[str, list[CallRow]] = {}
    for row in rows:
        if row.workload == CostCall.RECALL and row.agent in fills:
            recalls.setdefault(row.replica, []).append(row)
    sizes = [size for own in recalls.values() if (size := _recalled(own, fills, least_ttft_s(rows)))]
    if not sizes or len(sizes) < len(recalls):
        return None
    return CacheSize(
        tokens=fmean(size.tokens for size in sizes),
        error_tokens=sizes[0].error_tokens,
        is_lower_bound=any(size.is_lower_bound for size in sizes),
        was_filled=True,
    )


def cache_size(calls: pd.DataFrame, kv_tokens: int | None) -> CacheSize | None:
    """`kv_tokens` is from /metrics. Filling can show less, or more where there is a second tier."""
    filled = _filled(calls)
    if kv_tokens and (filled is None or (filled.is_lower_bound and filled.tokens < kv_tokens)):
        return CacheSize(kv_tokens)
    return filled
