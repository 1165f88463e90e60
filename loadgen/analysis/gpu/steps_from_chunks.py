"""Rebuilding a replica's engine steps from when its calls' chunks arrived.

A step gives each decoding call one chunk, so a new step has begun when a call is heard from again. That needs no
threshold in time, and leaves a preempted call out of the steps that it missed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.gpu.decode_model import DecodeSteps
from loadgen.analysis.gpu.steps import RebuiltSteps, RunSlice, Steps, prompt_tokens, slices
from loadgen.analysis.stats.percentiles import median
from loadgen.analysis.stats.spans import Spans
from loadgen.store.run import Run

_FASTEST_STEP_S = 0.002  # no engine steps faster


@dataclass(frozen=True)
class _Chunks:
    """The chunks of some calls: all those of one call, and then those of the next."""

    at_s: np.ndarray
    is_first: np.ndarray  # of its call
    context: np.ndarray  # the call's prompt and output tokens before it


def spread_bursts(at_s: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """A gateway that stalls then delivers several steps' chunks at once. Spread them back over the stall, in place."""
    gaps_s = np.diff(at_s)
    within_call = ~is_first[1:]
    stride = max(1, len(gaps_s) // 1000)  # about a thousand gaps are enough for a median
    usual_gap_s = median(gaps_s[within_call][::stride])
    too_short = gaps_s < min(_FASTEST_STEP_S, 0.3 * usual_gap_s)
    held_back = np.append(too_short & within_call & ~is_first[:-1], False)
    if held_back.any():
        on_time = np.flatnonzero(~held_back)
        at_s[held_back] = np.interp(np.flatnonzero(held_back), on_time, at_s[on_time])
    return at_s


def _read_chunks(run: Run, calls: pd.DataFrame) -> _Chunks:
    call_positions, at_s = next(run.arrivals(calls, len(calls)))
    is_first = np.concatenate([[True], call_positions[1:] != call_positions[:-1]])
    counts = calls["chunks"].to_numpy(np.int64)
    chunk_tokens = (calls["output_tokens"] / counts).fillna(1).to_numpy()
    # A chunk's number within its call is its place among all the chunks, less those of the calls before.
    chunks_before = counts.cumsum() - counts
    context = np.repeat(prompt_tokens(calls) - chunks_before * chunk_tokens, counts)
    context += np.arange(len(at_s)) * np.repeat(chunk_tokens, counts)
    return _Chunks(spread_bursts(at_s, is_first), is_first, context)


def _number_in_order(next_of_call: np.ndarray) -> np.ndarray:
    """The step of each chunk, for chunks in order of arrival, given the position of the next chunk of the same call."""
    # A step that starts at some chunk lasts until any call from there on is heard from again.
    next_step_start = np.minimum.accumulate(next_of_call[::-1])[::-1].copy()
    # The loop runs once for each step, and indexes a memoryview and a bytearray far faster than it would arrays.
    next_start = next_step_start.data
    starts_step = bytearray(len(next_of_call))
    position = 0
    while position < len(starts_step):
        starts_step[position] = 1
        position = next_start[position]
    return np.asarray(np.frombuffer(starts_step, np.uint8).cumsum(dtype=np.int32) - 1)


def _step_numbers(chunks: _Chunks) -> np.ndarray:
    """The step that sent each chunk, from 0."""
    count = len(chunks.at_s)
    arrival_order = np.argsort(chunks.at_s, kind="stable")
    arrival_rank = np.empty(count, np.int32)
    arrival_rank[arrival_order] = np.arange(count, dtype=np.int32)
    next_of_call = np.append(np.where(chunks.is_first[1:], count, arrival_rank[1:]), count)  # `count` if there is none
    return np.asarray(_number_in_order(next_of_call[arrival_order])[arrival_rank])


def _average_by_step(step: np.ndarray, end_s: np.ndarray, seconds: np.ndarray, context: np.ndarray) -> Steps:
    """From the chunks that each step sent: when they came, how long they were waited for, and their contexts."""
    batch = np.bincount(step)
    seen = np.flatnonzero(batch)
    return Steps(
        end_s=np.bincount(step, end_s)[seen] / batch[seen],
        seconds=np.bincount(step, seconds)[seen] / batch[seen],
        count=np.ones(len(seen)),
        batch=batch[seen],
        context=np.bincount(step, context)[seen],
    )


def _rebuild_slice(run: Run, part: RunSlice, waits: Spans) -> RebuiltSteps:
    chunks = _read_chunks(run, part.calls)
    step = _step_numbers(chunks)

    # From here each entry is a gap: the wait from one chunk until the next.
    start_s = chunks.at_s[:-1]
    end_s = chunks.at_s[1:]
    gap_s = end_s - start_s
    within_call = ~chunks.is_first[1:]
    in_slice = within_call & part.holds(end_s)
    missed_steps = np.diff(step) - 1
    may_miss = chunks.is_first[:-1].astype(int)  # a first chunk can be filed one step early
    left_out = within_call & (missed_steps > may_miss)

    served = np.flatnonzero(in_slice & ~left_out)
    steps = _average_by_step(step[1:][served], end_s[served], gap_s[served], chunks.context[1:][served])
    step_start_s = steps.end_s - steps.seconds
    preemptions = Spans(start_s[left_out], end_s[left_out])
    disturbed_s = waits.within(step_start_s, steps.end_s) + preemptions.within(step_start_s, steps.end_s)
    mixed = disturbed_s > 0.5 * steps.seconds
    decode_only = steps.only(~mixed)
    return RebuiltSteps(
        decode_only=decode_only,
        mixed=steps.only(mixed),
        measured=DecodeSteps(decode_only.batch, decode_only.context, decode_only.seconds, decode_only.count),
        measured_end_s=decode_only.end_s,
        preempted_s=float(gap_s[in_slice & (missed_steps > 2)].sum()),
    )


def steps_from_chunks(run: Run, calls: pd.DataFrame, waits: Spans) -> Iterator[RebuiltSteps]:
    """The steps of one replica's calls. `waits` are the times at which a call was waiting for its prefill."""
    for part in slices(calls[calls["chunks"] > 1]):
        yield _rebuild_slice(run, part, waits)
