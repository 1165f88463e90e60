"""Rebuilding a replica's engine steps when not every step sends a chunk: under --stream-interval, or hidden tokens.

A gap is the time between two chunks of one call. Its tokens say how many steps it holds, but not when each ended. An
interval is the time between two consecutive chunks of any calls, so a gap covers one or more intervals.

Because calls are out of phase with each other, their gaps together constrain the steps in each interval. We solve for
those by iterative scaling: each round scales an interval's steps towards what the gaps that cover it require.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.fleet.traits import Traits, all_tokens_timed
from loadgen.analysis.gpu import steps
from loadgen.analysis.gpu.steps import DecodeSamples, Steps
from loadgen.analysis.stats.spans import Spans
from loadgen.store.run import Run

_ROUNDS = 40
_WAITING_PACE = 0.3  # first guess at the step rate while a call awaits prefill, relative to decode alone


@dataclass(frozen=True)
class _Gaps:
    """Each is the time between two chunks of one call."""

    start_s: np.ndarray
    end_s: np.ndarray
    steps: np.ndarray  # engine steps in the gap; NaN if the call's token count is unknown
    context: np.ndarray  # the call's prompt and output tokens so far

    def only(self, chosen: np.ndarray) -> "_Gaps":
        return _Gaps(self.start_s[chosen], self.end_s[chosen], self.steps[chosen], self.context[chosen])


def _prompts(calls: pd.DataFrame) -> np.ndarray:
    return calls["prompt_tokens"].fillna(calls["planned_prompt_tokens"]).fillna(0).to_numpy()


def _between_chunks(run: Run, calls: pd.DataFrame, traits: Traits) -> _Gaps:
    owner, at_s = next(run.arrivals(calls, max(1, len(calls))), (np.empty(0, int), np.empty(0)))
    later = np.flatnonzero(owner[1:] == owner[:-1]) + 1
    call = owner[later]
    number = later - np.searchsorted(owner, call)  # of the gap in its call, from 1
    tokens, gaps = (calls["output_tokens"].to_numpy() - 1)[call], (calls["chunks"].to_numpy() - 1)[call]
    gap_tokens = np.where(np.isnan(tokens), traits.stream_interval or traits.chunk_tokens, tokens / gaps)
    if interval := traits.stream_interval:
        regular = np.ceil(tokens / interval) == gaps
        gap_tokens = np.where(regular, np.minimum(interval, tokens - (number - 1) * interval), gap_tokens)
    context = _prompts(calls)[call] + number * traits.chunk_tokens
    return _Gaps(at_s[later - 1], at_s[later], gap_tokens / traits.tokens_per_step, context)


def _whole_replies(calls: pd.DataFrame, traits: Traits) -> _Gaps:
    """A reply with hidden tokens is one gap, from its first token to its last."""
    tokens = calls["output_tokens"].to_numpy() - 1
    start_s = calls["start_s"].to_numpy()
    context = _prompts(calls) + np.nan_to_num(tokens) / 2
    first_s, last_s = start_s + steps.first_token_s(calls), start_s + steps.last_token_s(calls)
    return _Gaps(first_s, last_s, tokens / traits.tokens_per_step, context)


def _gaps(run: Run, calls: pd.DataFrame, traits: Traits) -> _Gaps:
    timed = all_tokens_timed(calls)
    parts = [_between_chunks(run, calls[timed], traits), _whole_replies(calls[~timed], traits)]
    gaps = _Gaps(*(np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])))
    return gaps.only(gaps.end_s > gaps.start_s)


class _Intervals:
    """The times between consecutive chunks of any calls, also split at each of `cuts`."""

    def __init__(self, gaps: _Gaps, cuts: np.ndarray) -> None:
        times = np.concatenate([gaps.start_s, gaps.end_s])
        inside = (cuts > times.min()) & (cuts < times.max())
        self.edges = np.unique(np.concatenate([times, cuts[inside]]))
        self.seconds = np.diff(self.edges)
        self._first = np.searchsorted(self.edges, gaps.start_s)
        self._end = np.searchsorted(self.edges, gaps.end_s)

    def over_gaps(self, values: np.ndarray) -> np.ndarray:
        """For each interval, the sum of `values` (one per gap) over the gaps that cover it."""
        size = len(self.edges)
        return (np.bincount(self._first, values, size) - np.bincount(self._end, values, size)).cumsum()[:-1]

    def in_gaps(self, values: np.ndarray) -> np.ndarray:
        """For each gap, the sum of `values` (one per interval) over the intervals that it covers."""
        summed = np.concatenate([[0], values.cumsum()])
        return summed[self._end] - summed[self._first]

    def solve(self, guess: np.ndarray, wanted: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """The steps in each interval, starting from `guess`, so that each `counted` gap sums to about `wanted`."""
        covering, solution = self.over_gaps(counted.astype(float)), guess
        for _ in range(_ROUNDS):
            factors = np.where(counted, wanted / self.in_gaps(solution).clip(1e-9), 0)
            solution = solution * np.where(covering > 0.5, self.over_gaps(factors) / covering.clip(1), 1).clip(0)
        return solution


def _slice(gaps: _Gaps, span: tuple[float, float], waits: Spans, edges: np.ndarray) -> Steps:
    """The steps that end within `span`. `waits` are the times at which a call was waiting for its prefill."""
    intervals = _Intervals(gaps, np.concatenate([waits.starts, edges]))
    lengths_s, counted = gaps.end_s - gaps.start_s, gaps.steps > 0
    waiting = waits.within(intervals.edges[:-1], intervals.edges[1:]) > 0.5 * intervals.seconds
    step_s = np.quantile((lengths_s / gaps.steps)[counted], 0.25)
    unhindered = intervals.seconds / step_s
    first_try = intervals.solve(unhindered * np.where(waiting, _WAITING_PACE, 1), gaps.steps, counted)
    # A gap in which the engine made far more steps than the call did means that the call was preempted.
    preempted = counted & (intervals.in_gaps(first_try) > 1.5 * gaps.steps + 1)
    # The solution depends a little on the guess, so solve again from the pace that the first try found.
    waiting_pace = first_try[waiting].sum() / max(unhindered[waiting].sum(), 1e-9)
    step_counts = intervals.solve(unhindered * np.where(waiting, waiting_pace, 1), gaps.steps, counted & ~preempted)
    # A preempted call is in the batch for only its own steps.
    present = np.where(preempted, gaps.steps / intervals.in_gaps(step_counts).clip(1e-9), 1).clip(max=1)
    batch, context = intervals.over_gaps(present), intervals.over_gaps(present * gaps.context)
    disturbed = waiting | (intervals.over_gaps(preempted.astype(float)) > 0.5)
    decode_only = counted & (intervals.in_gaps(intervals.seconds * disturbed) < 0.25 * step_s)
    in_span = (intervals.edges[1:] >= span[0]) & (intervals.edges[1:] < span[1]) & (batch > 1e-6)
    ends_here = (gaps.end_s >= span[0]) & (gaps.end_s < span[1])
    sampled = decode_only & ends_here & (gaps.start_s >= span[0])
    mean_batch = intervals.in_gaps(batch * intervals.seconds) / lengths_s
    mean_context = intervals.in_gaps(context * intervals.seconds) / lengths_s
    samples = DecodeSamples(
        end_s=gaps.end_s[sampled],
        batch=mean_batch[sampled].clip(1),
        context=mean_context[sampled],
        step_s=(lengths_s / gaps.steps)[sampled],
        steps=(gaps.steps / mean_batch.clip(1))[sampled],  # every call of a batch saw the same steps
    )
    return Steps(
        end_s=intervals.edges[1:][in_span],
        seconds=intervals.seconds[in_span],
        count=step_counts[in_span],
        batch=batch[in_span].clip(1),
        context=context[in_span],
        mixed=intervals.over_gaps(decode_only.astype(float))[in_span] < 0.5,
        samples=samples,
        count_error=abs(step_counts.sum() - first_try.sum()) / step_counts.sum(),
        preempted_s=float((lengths_s * (1 - present))[ends_here].sum()),
    )


def rebuild(run: Run, calls: pd.DataFrame, waits: Spans, traits: Traits, edges: np.ndarray) -> Iterator[Steps]:
    """The replica's steps, one slice of the run at a time. Intervals are also split at each of `edges`."""
    decoding = calls[(calls["chunks"] > 1) | ~all_tokens_timed(calls)]
    for near, span in steps.slices(decoding):
        gaps = _gaps(run, near, traits)
        if (gaps.steps > 0).any():
            yield _slice(gaps, span, waits, edges)
