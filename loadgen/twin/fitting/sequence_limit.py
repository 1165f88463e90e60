"""--max-num-seqs, where the calls show it: the batch stays at its largest size while other calls wait."""

import numpy as np
import pandas as pd

from loadgen.analysis.stats.percentiles import median

_HELD_STEPS = 3  # a batch that lasts fewer is one call's last chunk, overlapping its successor's first
_WAITED_STEPS = 15
_WAITED_SHARE = 0.3  # of the waits that met a batch of over half that size
_FULL_CACHE = 0.8  # a batch with this share of the KV cache may have been limited by memory


def _limit_of(calls: pd.DataFrame, kv_tokens: float) -> int | None:
    """`calls` are those of one replica."""
    calls = calls[calls["ttft_s"].notna()]
    step_s = median((calls["duration_s"] - calls["ttft_s"]) / (calls["output_tokens"] - 1).replace(0, np.nan))
    if not step_s > 0:
        return None
    times_s = np.concatenate(
        [calls["start_s"], calls["start_s"] + calls["ttft_s"], calls["start_s"] + calls["duration_s"]]
    )
    order = np.argsort(times_s, kind="stable")
    lasted_s = np.diff(times_s[order])

    def level(at_start: float, at_first_token: float, at_end: float, each: np.ndarray) -> np.ndarray:
        """From each time until the next."""
        return np.asarray(np.concatenate([at_start * each, at_first_token * each, at_end * each])[order].cumsum()[:-1])

    ones = np.ones(len(calls))
    batch = level(at_start=0, at_first_token=1, at_end=-1, each=ones).round().astype(int).clip(0)
    is_waiting = level(at_start=1, at_first_token=-1, at_end=0, each=ones) > 0.5
    tokens = level(
        at_start=0, at_first_token=1, at_end=-1, each=(calls["prompt_tokens"] + calls["output_tokens"]).to_numpy()
    )
    largest = int(np.flatnonzero(np.bincount(batch, lasted_s) >= _HELD_STEPS * step_s).max(initial=0))
    waited_s = lasted_s[is_waiting & (batch == largest)].sum()
    waited_nearby_s = lasted_s[is_waiting & (2 * batch > largest)].sum()
    if not largest or waited_s < max(_WAITED_STEPS * step_s, _WAITED_SHARE * waited_nearby_s):
        return None
    return largest if tokens[batch == largest].max() < _FULL_CACHE * kv_tokens else None


def sequence_limit(tables: list[pd.DataFrame], kv_tokens: float, largest_batch: int) -> int | None:
    """`largest_batch` is the most that any replica was seen to decode, if only for a moment."""
    limits = [_limit_of(own, kv_tokens) for calls in tables for _, own in calls.groupby("replica")]
    limit = max((limit for limit in limits if limit), default=0)
    return limit if limit and largest_batch <= 1.25 * limit + 1 else None
