"""The cost rounds of an `ab --budget` trial: their plan, and the kinds of their calls."""

import math
from dataclasses import dataclass
from enum import StrEnum

LEAST_ROUNDS = 2  # one would show no noise
MISSES_THAT_END_A_RECALL = 6  # in a row. A cache that evicts its oldest entries gives no hit after its first miss


class CostCall(StrEnum):
    """A call's `workload` holds its kind, and its `turn` numbers its round."""

    ROUTE = "cost_route"  # finds a session id for each replica
    ALONE = "cost_alone"  # a few tokens on an idle replica: the least TTFT, and the least TPOT
    COLD_SHORT = "cost_cold_short"
    COLD_MEDIUM = "cost_cold_medium"
    COLD_LONG = "cost_cold_long"
    CACHED = "cost_cached"  # the long prompt again. If it misses, it is repeated: it may have met another replica
    BATCH = "cost_batch"  # many short streams at once
    LONG_BATCH = "cost_long_batch"  # a few at once, on the long prompt
    FILL = "cost_fill"  # new prompts, until the cache overflows
    RECALL = "cost_recall"  # those again, newest first, until they miss


@dataclass(frozen=True, kw_only=True)
class CostRoundsPlan:
    rounds_s: float  # no round begins that would end later, after the first LEAST_ROUNDS
    replicas: int  # as far as /metrics shows
    long_tokens: int  # the long prompt
    batch: int  # streams on each replica
    reply_tokens: int
    fill_s: float = 0.0  # a further time, in which to fill the cache. 0 leaves that out
    fill_tokens: int | None = None  # enough to overflow one replica's, where its size is known


def was_cached(cached_tokens: float | None, shared_tokens: float, prefill_s: float, cold_prefill_s: float) -> bool:
    """Whether a repeated prompt hit the cache: by its usage, or else by its time."""
    if cached_tokens is None or math.isnan(cached_tokens):
        return prefill_s < cold_prefill_s / 2
    return cached_tokens > shared_tokens / 2
