"""How many tokens an engine prefills in a step, from the chunks of a call that decodes meanwhile.

Each step of a long prefill holds that call's next chunk back, so its slow gaps count the steps.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.fleet.traits import all_tokens_timed
from loadgen.analysis.stats.percentiles import interpolated_percentile
from loadgen.protocols.outcome import Outcome
from loadgen.store.run import Run

_LONG_TOKENS = 512  # to compute
_SHORT_TOKENS = 128
_MOST_PREFILLS = 200  # that are looked at, on each replica
_DECODE_ALLOWANCE = 16  # of a step's budget, what decoding calls may have taken
_MARGIN_S = 0.05  # far more than a call waits before the queue, with the next for each of its tokens
_MARGIN_TOKEN_S = 1e-5
_FEW_CALLS = 2
_USUAL_BUDGETS = [1 << power for power in range(7, 18)]


@dataclass(frozen=True)
class SeenPrefill:
    tokens: int
    steps: int
    was_overtaken: bool  # a short call that came during it got its first token sooner

    def fits(self, chunk_tokens: int) -> bool:
        fewest = math.ceil(self.tokens / chunk_tokens)
        return fewest <= self.steps <= math.ceil(self.tokens / (chunk_tokens - _DECODE_ALLOWANCE))


@dataclass(frozen=True)
class PrefillChunks:
    """What the prefills of a run show."""

    tokens: int | None  # of one prompt in one step; None if every prompt took one step
    is_per_prompt: bool  # others ran beside it, so that is the limit on long prefills and not the step's budget
    largest_tokens: int  # the most that was seen in one step


def _slow_gaps(chunks_s: np.ndarray, start_s: float, first_token_s: float) -> np.ndarray:
    """The edges of the steps that held a prefill, among another call's chunks. The last gave its first token."""
    usual_s = interpolated_percentile(np.diff(chunks_s), 25)
    last = int(np.abs(chunks_s - first_token_s).argmin())
    edges_s = chunks_s[max(0, int(np.searchsorted(chunks_s, start_s)) - 1) : last + 1]
    gaps_s = np.diff(edges_s)
    if not len(gaps_s) or gaps_s.max() < 1.5 * usual_s:
        return edges_s[:0]
    is_quick = gaps_s[:-1] < max(1.4 * usual_s, usual_s + 0.1 * (gaps_s.max() - usual_s))
    return edges_s[np.flatnonzero(is_quick).max(initial=-1) + 1 :]


def _seen_prefills(run: Run, calls: pd.DataFrame) -> Iterator[SeenPrefill]:
    """`calls` are those of one replica."""
    start_s = calls["start_s"].to_numpy()
    end_s = start_s + calls["duration_s"].to_numpy()
    first_s = start_s + calls["ttft_s"].fillna(calls["duration_s"]).to_numpy()
    computed = (calls["prompt_tokens"] - calls["cached_tokens"]).to_numpy()
    sends_each_step = (all_tokens_timed(calls) & (calls["chunks"] > 8)).to_numpy()
    long_rows = np.flatnonzero((calls["outcome"] == Outcome.OK) & (computed >= _LONG_TOKENS))
    for row in long_rows[np.argsort(-computed[long_rows], kind="stable")][:_MOST_PREFILLS]:
        also_waited = (start_s < first_s[row]) & (first_s > start_s[row])
        is_short = computed <= _SHORT_TOKENS
        decoding = np.flatnonzero(sends_each_step & (first_s < start_s[row]) & (end_s >= first_s[row]))
        if not len(decoding) or (also_waited & ~is_short).sum() > 1:
            continue
        chunks_s = next(run.arrivals(calls.iloc[decoding[:1]])).at_s
        edges_s = _slow_gaps(chunks_s, start_s[row], first_s[row])
        if len(edges_s) > 1:
            overtook = (
                is_short & (start_s > edges_s[0]) & (first_s < (edges_s[-2] + edges_s[max(0, len(edges_s) - 3)]) / 2)
            )
            yield SeenPrefill(int(computed[row]), steps=len(edges_s) - 1, was_overtaken=bool(overtook.any()))


def _overtaken_calls(calls: pd.DataFrame) -> int:
    """Of one replica: those whose first token came after that of a call sent well after they had reached the queue."""
    timed = calls[calls["ttft_s"].notna() & calls["prompt_tokens"].notna()]
    first_s = (timed["start_s"] + timed["ttft_s"]).to_numpy()
    queued_s = timed["start_s"] + timed["gateway_s"].fillna(0) + _MARGIN_S + _MARGIN_TOKEN_S * timed["prompt_tokens"]
    soonest_from_here_s = np.append(np.minimum.accumulate(first_s[::-1])[::-1], np.inf)
    return int((soonest_from_here_s[np.searchsorted(timed["start_s"], queued_s)] < first_s - _MARGIN_S).sum())


def prefill_chunks(run: Run, calls_by_replica: list[pd.DataFrame]) -> PrefillChunks:
    """The calls must have their cached tokens, and a chunk for each step."""
    seen = [prefill for calls in calls_by_replica for prefill in _seen_prefills(run, calls)]
    largest_tokens = max((prefill.tokens for prefill in seen if prefill.steps == 1), default=0)
    chunked = [prefill for prefill in seen if prefill.steps > 1]
    if not chunked:
        return PrefillChunks(None, is_per_prompt=False, largest_tokens=largest_tokens)
    # A usual value wins a tie. The others are for an engine that has an unusual one.
    unusual = [max(64, round(prefill.tokens / (prefill.steps - 0.5) / 64) * 64) for prefill in chunked]
    tokens = max([*_USUAL_BUDGETS, *unusual], key=lambda size: sum(prefill.fits(size) for prefill in seen))
    fitting = [prefill for prefill in chunked if prefill.fits(tokens)]
    if 2 * len(fitting) < len(chunked):
        return PrefillChunks(None, is_per_prompt=False, largest_tokens=0)
    often_overtaken = sum(map(_overtaken_calls, calls_by_replica)) >= max(_FEW_CALLS, len(chunked) / 20)
    is_per_prompt = often_overtaken or any(prefill.was_overtaken for prefill in fitting)
    return PrefillChunks(tokens, is_per_prompt, largest_tokens=tokens)
