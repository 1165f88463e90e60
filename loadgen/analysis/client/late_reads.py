"""Chunks that share a time because we read them late: the kernel stamps only the newest bytes of a read."""

import numpy as np
import pandas as pd

from loadgen.analysis.stats.percentiles import median
from loadgen.analysis.stats.spans import Spans
from loadgen.process.lag import STALL_S
from loadgen.store.events import ClientHealth
from loadgen.store.run import Run

_REPORTED_WITHIN_S = 0.5  # a reading of the loop is dated by its arrival at the master
_NOTICEABLE = 0.1  # of a TTFT


def share_read_together(run: Run, calls: pd.DataFrame) -> float:
    """Of the chunks after each call's first, the share that have the time of the one before."""
    together = 0
    for rows, at_s in run.arrivals(calls):
        same_call = rows[1:] == rows[:-1]
        together += int((same_call & (at_s[1:] == at_s[:-1])).sum())
    return float(together / max(1, (calls["chunks"] - 1).clip(lower=0).sum()))


def _read_with_first_chunk(run: Run, calls: pd.DataFrame) -> np.ndarray:
    """For each call, how many later chunks have the time of its first."""
    counts = np.zeros(len(calls), np.int64)
    for rows, at_s in run.arrivals(calls):
        same_call = rows[1:] == rows[:-1]
        first_at_s = at_s[np.searchsorted(rows, rows)]
        with_first = same_call & (at_s == first_at_s)[1:]
        counts += np.bincount(rows[1:][with_first], minlength=len(calls))
    return counts


def overstated_ttfts(run: Run, calls: pd.DataFrame, readings: list[ClientHealth]) -> int:
    """Calls whose first token lay unread in a stall of ours while so many more came that its time is well off."""
    stalled = [reading for reading in readings if (reading.max_lag_s or 0) > STALL_S]
    if not stalled:
        return 0
    ends_s = np.array([reading.at_s for reading in stalled])
    spans_s = np.array([reading.span_s for reading in stalled])
    our_stalls = Spans(ends_s - spans_s - _REPORTED_WITHIN_S, ends_s)
    answered = calls[calls["ttft_s"].notna()]
    streamed = answered[answered["chunks"] > 1]
    usual_gap_s = median((streamed["duration_s"] - streamed["ttft_s"]) / (streamed["chunks"] - 1))
    first_token_s = (answered["start_s"] + answered["ttft_s"]).to_numpy()
    exposed = answered[our_stalls.within(first_token_s - 1e-3, first_token_s) > 0]
    late_s = _read_with_first_chunk(run, exposed) * usual_gap_s
    return int(((late_s > STALL_S) & (late_s > _NOTICEABLE * exposed["ttft_s"])).sum())
