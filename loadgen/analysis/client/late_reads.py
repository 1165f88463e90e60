"""Chunks that share a time because we read them late: the kernel stamps only the newest bytes of a read."""

from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.stats.spans import Spans
from loadgen.process.lag import STALL_S
from loadgen.store.run import Run

_REPORTED_WITHIN_S = 0.5  # a reading of the loop is dated by its arrival at the master
_NOTICEABLE = 0.1  # of a TTFT


def lumps(run: Run, calls: pd.DataFrame) -> tuple[float, np.ndarray]:
    """The share of chunks that came with the one before, and for each call how many came with its first."""
    together, with_first = 0, np.zeros(len(calls), np.int64)
    for owner, at in run.arrivals(calls):
        later = owner[1:] == owner[:-1]
        first_at = at[np.searchsorted(owner, owner)]
        together += int((later & (at[1:] == at[:-1])).sum())
        with_first += np.bincount(owner[1:][later & (at == first_at)[1:]], minlength=len(calls))
    return together / max(1, (calls["chunks"] - 1).clip(lower=0).sum()), with_first


def overstated_ttfts(run: Run, calls: pd.DataFrame, beats: list[dict[str, Any]]) -> int:
    """Calls whose first token lay unread in a stall of ours while so many more came that its time is well off."""
    if not (stalls := [beat for beat in beats if (beat["max_lag_s"] or 0) > STALL_S]):
        return 0
    ends, spans = (np.array([beat[name] for beat in stalls]) for name in ("at_s", "span_s"))
    calls = calls[calls["ttft_s"].notna()]
    usual_s = ((calls["duration_s"] - calls["ttft_s"]) / (calls["chunks"] - 1))[calls["chunks"] > 1].median()
    first_s = (calls["start_s"] + calls["ttft_s"]).to_numpy()
    calls = calls[Spans(ends - spans - _REPORTED_WITHIN_S, ends).within(first_s - 1e-3, first_s) > 0]
    late_s = lumps(run, calls)[1] * usual_s
    return int(((late_s > STALL_S) & (late_s > _NOTICEABLE * calls["ttft_s"])).sum())
