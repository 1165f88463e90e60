"""A replica's engine steps, rebuilt from when its calls' chunks arrived.

A step gives each decoding call one chunk, so a new step has begun when a call is heard from again. That needs no
threshold in time, and leaves a preempted call out of the steps that it missed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.stats.spans import Spans
from loadgen.store.run import Run

SLICE_CHUNKS = 200_000
BURST_S = 0.002  # no engine steps faster
COLUMNS = ["start_s", "duration_s", "chunks", "chunk_offset", "prompt_tokens", "planned_prompt_tokens", "output_tokens"]


@dataclass(frozen=True)
class DecodeSamples:
    """Steps that were seen to be decode alone."""

    end_s: np.ndarray
    batch: np.ndarray
    context: np.ndarray
    step_s: np.ndarray
    steps: np.ndarray  # how many each stands for


@dataclass(frozen=True)
class Steps:
    """Each entry is one step, or an interval with `count` steps of one batch."""

    end_s: np.ndarray
    seconds: np.ndarray
    count: np.ndarray
    batch: np.ndarray  # decoding calls
    context: np.ndarray  # their tokens, summed
    mixed: np.ndarray  # a call was waiting for its first token or to be recomputed, so it may hold prefill
    samples: DecodeSamples
    preempted_s: float  # request-seconds in which a decoding call missed steps
    count_error: float = 0.0  # relative, where the counts had to be solved for


def _decode_s(calls: pd.DataFrame) -> pd.Series:
    return calls["tpot_s"] * (calls["output_tokens"] - 1)


def first_token_s(calls: pd.DataFrame) -> np.ndarray:
    """From each call's start. Where a parser held the first output back, the first token came before it."""
    first_output_s = calls["ttft_s"].fillna(calls["duration_s"])
    return np.fmin(first_output_s.to_numpy(), (calls["duration_s"] - _decode_s(calls)).to_numpy()).clip(0)


def last_token_s(calls: pd.DataFrame) -> np.ndarray:
    return (first_token_s(calls) + _decode_s(calls)).fillna(calls["duration_s"]).to_numpy()


def _step_numbers(successor: np.ndarray) -> np.ndarray:
    """For chunks in order of arrival, each with the position of its call's next one."""
    limit = np.minimum.accumulate(successor[::-1])[::-1].copy().data
    opens, place, size = bytearray(len(successor)), 0, len(successor)
    while place < size:
        opens[place], place = 1, limit[place]
    return np.frombuffer(opens, np.uint8).cumsum(dtype=np.int32) - 1


def _spread_bursts(at: np.ndarray, first: np.ndarray) -> np.ndarray:
    """A gateway that stalls then delivers several steps' chunks at once. Spread them back over the stall."""
    gap = np.diff(at)
    usual_s = np.median(gap[~first[1:]][:: max(1, len(gap) // 1000)])
    held = np.append((gap < min(BURST_S, 0.3 * usual_s)) & ~first[1:] & ~first[:-1], False)
    if held.any():
        kept = np.flatnonzero(~held)
        at[held] = np.interp(np.flatnonzero(held), kept, at[kept])
    return at


def _slice(run: Run, calls: pd.DataFrame, span: tuple[float, float], waits: Spans) -> Steps:
    owner, at = next(run.arrivals(calls, len(calls)))
    first = np.concatenate([[True], owner[1:] != owner[:-1]])
    at = _spread_bursts(at, first)
    counts = calls["chunks"].to_numpy(np.int64)
    per_chunk = (calls["output_tokens"] / counts).fillna(1).to_numpy()
    prompts = calls["prompt_tokens"].fillna(calls["planned_prompt_tokens"]).fillna(0).to_numpy()
    context = np.repeat(prompts - (counts.cumsum() - counts) * per_chunk, counts)
    context += np.arange(len(at)) * np.repeat(per_chunk, counts)
    order = np.argsort(at, kind="stable")
    rank = np.empty(len(at), np.int32)
    rank[order] = np.arange(len(at), dtype=np.int32)
    successor = np.append(np.where(first[1:], len(at), rank[1:]), len(at))
    step = _step_numbers(successor[order])[rank]
    # From here each entry is a gap: the wait for any chunk but the first.
    gap, missed, later = np.diff(at), np.diff(step) - 1, at[1:]
    ours = ~first[1:] & (later >= span[0]) & (later < span[1])
    stalled = ~first[1:] & (missed > first[:-1])  # a first chunk can be filed one step early
    served, size = np.flatnonzero(ours & ~stalled), step.max() + 1
    number = step[1:][served]
    batch = np.bincount(number, minlength=size)
    seen = np.flatnonzero(batch)
    end_s, seconds = (np.bincount(number, values[served], size)[seen] / batch[seen] for values in (later, gap))
    tokens = np.bincount(number, context[1:][served], size)[seen]
    stalls = Spans(at[:-1][stalled], later[stalled])
    mixed = waits.within(end_s - seconds, end_s) + stalls.within(end_s - seconds, end_s) > 0.5 * seconds
    batch, one, alone = batch[seen], np.ones(len(seen)), ~mixed
    samples = DecodeSamples(end_s[alone], batch[alone], tokens[alone], seconds[alone], one[alone])
    return Steps(end_s, seconds, one, batch, tokens, mixed, samples, float(gap[ours & (missed > 2)].sum()))


def slices(calls: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, tuple[float, float]]]:
    """One span of time after another, each with the calls that reach into it, so that memory stays flat."""
    starts, ends = calls["start_s"].to_numpy(), (calls["start_s"] + calls["duration_s"]).to_numpy()
    reach, chunks = np.maximum.accumulate(ends), calls["chunks"].to_numpy().cumsum()
    cuts = starts[np.searchsorted(chunks, np.arange(SLICE_CHUNKS, chunks.max(initial=0), SLICE_CHUNKS))]
    for span in zip([-np.inf, *cuts], [*cuts, np.inf], strict=True):
        near = np.arange(np.searchsorted(reach, span[0]), np.searchsorted(starts, span[1]))
        if len(near := near[ends[near] >= span[0]]):
            yield calls.iloc[near], span


def rebuild(run: Run, calls: pd.DataFrame, waits: Spans) -> Iterator[Steps]:
    """The steps of one replica's calls."""
    for near, span in slices(calls.loc[calls["chunks"] > 1, COLUMNS]):
        yield _slice(run, near, span, waits)
