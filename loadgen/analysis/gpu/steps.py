"""A replica's engine steps, and what the two ways of rebuilding them from its calls share.

steps_from_chunks.py is for when every step sends each call a chunk, and steps_from_gaps.py for when it does not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from loadgen.analysis.gpu.decode_model import DecodeSteps

SLICE_CHUNKS = 200_000  # about so many chunks are in memory at once


@dataclass(frozen=True)
class Steps:
    """Each entry is one step, or an interval with `count` steps of one batch."""

    end_s: np.ndarray
    seconds: np.ndarray
    count: np.ndarray
    batch: np.ndarray  # decoding calls
    context: np.ndarray  # their tokens, summed

    def only(self, chosen: np.ndarray) -> "Steps":
        return Steps(
            self.end_s[chosen], self.seconds[chosen], self.count[chosen], self.batch[chosen], self.context[chosen]
        )


def join_steps(parts: list[Steps]) -> Steps:
    nothing = np.empty(0)
    return Steps(
        end_s=np.concatenate([nothing, *(part.end_s for part in parts)]),
        seconds=np.concatenate([nothing, *(part.seconds for part in parts)]),
        count=np.concatenate([nothing, *(part.count for part in parts)]),
        batch=np.concatenate([nothing, *(part.batch for part in parts)]),
        context=np.concatenate([nothing, *(part.context for part in parts)]),
    )


@dataclass(frozen=True)
class RebuiltSteps:
    """The steps that end in one slice of a run."""

    decode_only: Steps
    mixed: Steps  # a call was waiting for its first token or to be recomputed, so these may hold prefill
    measured: DecodeSteps  # the decode-only steps whose length we can trust, to fit a model to
    measured_end_s: np.ndarray  # when each of those ended
    preempted_s: float  # request-seconds in which a decoding call missed steps
    count_error: float = 0.0  # relative, where the counts had to be solved for


@dataclass(frozen=True)
class RunSlice:
    """A span of the run, with the calls that reach into it."""

    start_s: float
    end_s: float
    calls: pd.DataFrame

    def holds(self, times: np.ndarray) -> np.ndarray:
        return (times >= self.start_s) & (times < self.end_s)


def slices(calls: pd.DataFrame) -> Iterator[RunSlice]:
    """One after another, so that memory stays flat however long the run is. `calls` are in order of start."""
    starts_s = calls["start_s"].to_numpy()
    ends_s = starts_s + calls["duration_s"].to_numpy()
    latest_end_s = np.maximum.accumulate(ends_s)
    chunks_so_far = calls["chunks"].to_numpy().cumsum()
    full_slices = np.arange(SLICE_CHUNKS, chunks_so_far.max(initial=0), SLICE_CHUNKS)
    cuts_s = starts_s[np.searchsorted(chunks_so_far, full_slices)]
    for start_s, end_s in pairwise([-np.inf, *cuts_s, np.inf]):
        candidates = np.arange(np.searchsorted(latest_end_s, start_s), np.searchsorted(starts_s, end_s))
        rows = candidates[ends_s[candidates] >= start_s]
        if len(rows):
            yield RunSlice(start_s, end_s, calls.iloc[rows])


def prompt_tokens(calls: pd.DataFrame) -> np.ndarray:
    """As the server counted them, or else as we planned them."""
    return calls["prompt_tokens"].fillna(calls["planned_prompt_tokens"]).fillna(0).to_numpy()


def _decode_s(calls: pd.DataFrame) -> np.ndarray:
    return (calls["tpot_s"] * (calls["output_tokens"] - 1)).to_numpy()


def first_token_s(calls: pd.DataFrame) -> np.ndarray:
    """From each call's start. Where a parser held the first output back, the first token came before it."""
    first_output_s = calls["ttft_s"].fillna(calls["duration_s"]).to_numpy()
    return np.asarray(np.fmin(first_output_s, calls["duration_s"].to_numpy() - _decode_s(calls)).clip(0))


def last_token_s(calls: pd.DataFrame) -> np.ndarray:
    """From each call's start."""
    last_s = first_token_s(calls) + _decode_s(calls)
    return np.where(np.isnan(last_s), calls["duration_s"].to_numpy(), last_s)
