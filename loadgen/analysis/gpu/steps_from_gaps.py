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
from loadgen.analysis.gpu.decode_model import DecodeSteps
from loadgen.analysis.gpu.steps import RebuiltSteps, RunSlice, Steps, first_token_s, last_token_s, prompt_tokens, slices
from loadgen.analysis.stats.percentiles import interpolated_percentile
from loadgen.analysis.stats.spans import Spans
from loadgen.store.run import Arrivals, Run

_ROUNDS = 40
_WAITING_PACE = 0.3  # first guess at the step rate while a call awaits prefill, relative to decode alone
_NO_CHUNKS = Arrivals(np.empty(0, np.int64), np.empty(0))


@dataclass(frozen=True)
class _Gaps:
    start_s: np.ndarray
    end_s: np.ndarray
    steps: np.ndarray  # engine steps in the gap; NaN if the call's token count is unknown
    context: np.ndarray  # the call's prompt and output tokens so far

    @property
    def seconds(self) -> np.ndarray:
        return np.asarray(self.end_s - self.start_s)

    @property
    def counted(self) -> np.ndarray:
        """A mask of the gaps whose steps are known."""
        return self.steps > 0

    def only(self, chosen: np.ndarray) -> "_Gaps":
        return _Gaps(self.start_s[chosen], self.end_s[chosen], self.steps[chosen], self.context[chosen])


def _between_chunks(run: Run, calls: pd.DataFrame, traits: Traits) -> _Gaps:
    call_positions, at_s = next(run.arrivals(calls, max(1, len(calls))), _NO_CHUNKS)
    closing_chunk = np.flatnonzero(call_positions[1:] == call_positions[:-1]) + 1
    call = call_positions[closing_chunk]
    number = closing_chunk - np.searchsorted(call_positions, call)  # of the gap in its call, from 1
    call_tokens = (calls["output_tokens"].to_numpy() - 1)[call]
    call_gaps = (calls["chunks"].to_numpy() - 1)[call]
    usual_tokens = traits.stream_interval or traits.chunk_tokens
    gap_tokens = np.where(np.isnan(call_tokens), usual_tokens, call_tokens / call_gaps)
    if interval := traits.stream_interval:
        # Where a reply keeps to the interval, each gap has just so many tokens, and the last has the rest.
        keeps_interval = np.ceil(call_tokens / interval) == call_gaps
        tokens_left = call_tokens - (number - 1) * interval
        gap_tokens = np.where(keeps_interval, np.minimum(interval, tokens_left), gap_tokens)
    return _Gaps(
        start_s=at_s[closing_chunk - 1],
        end_s=at_s[closing_chunk],
        steps=gap_tokens / traits.tokens_per_step,
        context=prompt_tokens(calls)[call] + number * traits.chunk_tokens,
    )


def _whole_replies(calls: pd.DataFrame, traits: Traits) -> _Gaps:
    """A reply with hidden tokens is one gap, from its first token to its last."""
    tokens = calls["output_tokens"].to_numpy() - 1
    start_s = calls["start_s"].to_numpy()
    return _Gaps(
        start_s=start_s + first_token_s(calls),
        end_s=start_s + last_token_s(calls),
        steps=tokens / traits.tokens_per_step,
        context=prompt_tokens(calls) + np.nan_to_num(tokens) / 2,
    )


def _read_gaps(run: Run, calls: pd.DataFrame, traits: Traits) -> _Gaps:
    timed = all_tokens_timed(calls)
    streamed = _between_chunks(run, calls[timed], traits)
    hidden = _whole_replies(calls[~timed], traits)
    gaps = _Gaps(
        start_s=np.concatenate([streamed.start_s, hidden.start_s]),
        end_s=np.concatenate([streamed.end_s, hidden.end_s]),
        steps=np.concatenate([streamed.steps, hidden.steps]),
        context=np.concatenate([streamed.context, hidden.context]),
    )
    return gaps.only(gaps.end_s > gaps.start_s)


class _Intervals:
    """The times between consecutive chunks of any calls, also split at each of `cuts_s`."""

    def __init__(self, gaps: _Gaps, cuts_s: np.ndarray) -> None:
        times = np.concatenate([gaps.start_s, gaps.end_s])
        inside = (cuts_s > times.min()) & (cuts_s < times.max())
        edges = np.unique(np.concatenate([times, cuts_s[inside]]))
        self.start_s = edges[:-1]
        self.end_s = edges[1:]
        self.seconds = np.diff(edges)
        self._first_of_gap = np.searchsorted(edges, gaps.start_s)
        self._first_after_gap = np.searchsorted(edges, gaps.end_s)

    def sum_over_gaps(self, values: np.ndarray) -> np.ndarray:
        """For each interval, the sum of `values` (one per gap) over the gaps that cover it."""
        edges = len(self.seconds) + 1
        opening = np.bincount(self._first_of_gap, values, edges)
        closing = np.bincount(self._first_after_gap, values, edges)
        return (opening - closing).cumsum()[:-1]

    def sum_in_gaps(self, values: np.ndarray) -> np.ndarray:
        """For each gap, the sum of `values` (one per interval) over the intervals that it covers."""
        so_far = np.concatenate([[0], values.cumsum()])
        return np.asarray(so_far[self._first_after_gap] - so_far[self._first_of_gap])

    def covered_by(self, chosen_gaps: np.ndarray) -> np.ndarray:
        """A mask of the intervals that any of these gaps covers."""
        return self.sum_over_gaps(chosen_gaps.astype(float)) > 0.5

    def solve(self, guess: np.ndarray, wanted: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """The steps in each interval, starting from `guess`, so that each `counted` gap sums to about `wanted`."""
        covering = self.sum_over_gaps(counted.astype(float))
        steps = guess
        for _ in range(_ROUNDS):
            gap_factors = np.where(counted, wanted / self.sum_in_gaps(steps).clip(1e-9), 0)
            mean_factors = np.where(covering > 0.5, self.sum_over_gaps(gap_factors) / covering.clip(1), 1)
            steps = steps * mean_factors.clip(0)
        return steps


@dataclass(frozen=True)
class _Solution:
    steps: np.ndarray  # in each interval
    preempted: np.ndarray  # a mask of the gaps whose call missed steps
    error: float  # relative, of the sum of the steps


def _solve_steps(gaps: _Gaps, intervals: _Intervals, waiting: np.ndarray, usual_step_s: float) -> _Solution:
    """`waiting` marks the intervals in which a call awaited its prefill, where steps are slower."""
    unhindered = intervals.seconds / usual_step_s
    first_try = intervals.solve(unhindered * np.where(waiting, _WAITING_PACE, 1), gaps.steps, gaps.counted)
    # A gap in which the engine made far more steps than the call did means that the call was preempted.
    preempted = gaps.counted & (intervals.sum_in_gaps(first_try) > 1.5 * gaps.steps + 1)
    # The solution depends a little on the guess, so solve again from the pace that the first try found.
    waiting_pace = first_try[waiting].sum() / max(unhindered[waiting].sum(), 1e-9)
    steps = intervals.solve(unhindered * np.where(waiting, waiting_pace, 1), gaps.steps, gaps.counted & ~preempted)
    return _Solution(steps, preempted, error=abs(steps.sum() - first_try.sum()) / steps.sum())


def _as_measured_steps(gaps: _Gaps, intervals: _Intervals, batch: np.ndarray, context: np.ndarray) -> DecodeSteps:
    """Each gap as a measurement of the steps in it. `batch` and `context` have an entry for each interval."""
    mean_batch = (intervals.sum_in_gaps(batch * intervals.seconds) / gaps.seconds).clip(1)
    return DecodeSteps(
        batch=mean_batch,
        context=intervals.sum_in_gaps(context * intervals.seconds) / gaps.seconds,
        step_s=gaps.seconds / gaps.steps,
        count=gaps.steps / mean_batch,  # every call of a batch saw the same steps
    )


def _rebuild_slice(gaps: _Gaps, part: RunSlice, waits: Spans, edges: np.ndarray) -> RebuiltSteps:
    intervals = _Intervals(gaps, np.concatenate([waits.starts, edges]))
    waiting = waits.within(intervals.start_s, intervals.end_s) > 0.5 * intervals.seconds
    usual_step_s = interpolated_percentile((gaps.seconds / gaps.steps)[gaps.counted], 25)
    solution = _solve_steps(gaps, intervals, waiting, usual_step_s)

    # A preempted call is in the batch for only its own steps.
    engine_steps = intervals.sum_in_gaps(solution.steps).clip(1e-9)
    presence = np.where(solution.preempted, gaps.steps / engine_steps, 1).clip(max=1)
    batch = intervals.sum_over_gaps(presence)
    context = intervals.sum_over_gaps(presence * gaps.context)
    steps = Steps(intervals.end_s, intervals.seconds, solution.steps, batch.clip(1), context)

    disturbed = waiting | intervals.covered_by(solution.preempted)
    undisturbed_gaps = gaps.counted & (intervals.sum_in_gaps(intervals.seconds * disturbed) < 0.25 * usual_step_s)
    decode_only = intervals.covered_by(undisturbed_gaps)
    in_slice = part.holds(intervals.end_s) & (batch > 1e-6)
    measured_gaps = undisturbed_gaps & part.holds(gaps.start_s) & part.holds(gaps.end_s)
    return RebuiltSteps(
        decode_only=steps.only(in_slice & decode_only),
        mixed=steps.only(in_slice & ~decode_only),
        measured=_as_measured_steps(gaps, intervals, batch, context).only(measured_gaps),
        measured_end_s=gaps.end_s[measured_gaps],
        preempted_s=float((gaps.seconds * (1 - presence))[part.holds(gaps.end_s)].sum()),
        count_error=solution.error,
    )


def steps_from_gaps(
    run: Run, calls: pd.DataFrame, waits: Spans, traits: Traits, edges: np.ndarray
) -> Iterator[RebuiltSteps]:
    """The steps of one replica's calls.

    `waits` are the times at which a call was waiting for its prefill. No entry reaches across any of `edges`.
    """
    decoding = calls[(calls["chunks"] > 1) | ~all_tokens_timed(calls)]
    for part in slices(decoding):
        gaps = _read_gaps(run, part.calls, traits)
        if gaps.counted.any():
            yield _rebuild_slice(gaps, part, waits, edges)
