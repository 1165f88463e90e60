"""What each agent call should have taken on the base arm, given the calls that it shared its replica with.

The same call meets other neighbours in each arm. Its time over this expected time leaves those out.
"""

import numpy as np
import pandas as pd

from loadgen.analysis.comparison.costs.cache_size import CacheSize
from loadgen.analysis.comparison.costs.model import CostModel
from loadgen.analysis.comparison.costs.records import CostRecords
from loadgen.protocols.outcome import Outcome
from loadgen.store.call import CallPhase

_CROWDED = 0.9  # of the cache
_CALL = ["session", "agent", "call"]


def _mean_beside(first_s: np.ndarray, end_s: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """For each call, over the time that it decoded: the sum of `amounts` of the other calls that did."""
    times_s = np.concatenate([first_s, end_s])
    order = np.argsort(times_s, kind="stable")
    times_s = times_s[order]
    level = np.concatenate([amounts, -amounts])[order].cumsum()
    integral = np.concatenate([[0], (level[:-1] * np.diff(times_s)).cumsum()])
    during = np.interp(end_s, times_s, integral) - np.interp(first_s, times_s, integral)
    return np.asarray(np.maximum(0, during / np.maximum(end_s - first_s, 1e-9) - amounts))


def _prefill_within(from_s: np.ndarray, to_s: np.ndarray, first_s: np.ndarray, prefill_s: np.ndarray) -> np.ndarray:
    """The time in prefill between each two times. One is taken to end at its first token, or as the next starts."""
    order = np.argsort(-first_s)
    done_later_s = np.concatenate([[0], prefill_s[order].cumsum()])
    ends_s = np.minimum.accumulate(first_s[order] + done_later_s[:-1]) - done_later_s[:-1]
    times_s = np.column_stack([ends_s, ends_s - prefill_s[order]]).ravel()[::-1]
    left_s = np.column_stack([done_later_s[:-1], done_later_s[1:]]).ravel()[::-1]
    return np.asarray(np.interp(from_s, times_s, left_s) - np.interp(to_s, times_s, left_s))


def _is_crowded(calls: pd.DataFrame, cache_tokens: float) -> np.ndarray:
    """Whether the conversations since a call's previous one overfilled the cache, which is the luck of routing."""
    conversations = calls.groupby(["session", "agent"], sort=False)
    numbers = conversations.ngroup().to_numpy()
    start_s = calls["start_s"].to_numpy()
    end_s = start_s + calls["duration_s"].to_numpy()
    since_s = conversations["start_s"].shift().fillna(calls["start_s"]).to_numpy()
    tokens = (calls["planned_prompt_tokens"] + calls["planned_output_tokens"]).to_numpy()
    crowded = []
    for from_s, to_s in zip(since_s, end_s, strict=True):
        beside = (end_s >= from_s) & (start_s <= to_s)
        longest = dict(zip(numbers[beside], tokens[beside], strict=True))
        crowded.append(sum(longest.values()) > _CROWDED * cache_tokens)
    return np.array(crowded, bool)


def _on_one_replica(calls: pd.DataFrame, model: CostModel, engines: float, cache: CacheSize | None) -> pd.DataFrame:
    """Where one name stands for several `engines`, a call is taken to meet its share of the others."""
    start_s = calls["start_s"].to_numpy()
    end_s = start_s + calls["duration_s"].to_numpy()
    first_s = start_s + calls["ttft_s"].fillna(calls["duration_s"]).to_numpy()
    prompt_tokens = calls["prompt_tokens"].fillna(calls["planned_prompt_tokens"]).to_numpy()
    presumed_cached = (calls["shared_tokens"] + calls["shared_reply_tokens"]).to_numpy()
    cached_tokens = np.where(calls["cached_tokens"].isna(), presumed_cached, calls["cached_tokens"])
    output_tokens = calls["output_tokens"].fillna(calls["planned_output_tokens"]).to_numpy()
    context_tokens = prompt_tokens + output_tokens / 2

    prefill_s = model.prefill_s(prompt_tokens, np.minimum(cached_tokens, prompt_tokens))
    queued_s = start_s + model.frontend_token_s * prompt_tokens
    others_first_s = np.maximum(0, _prefill_within(queued_s, first_s, first_s, prefill_s) - prefill_s) / engines
    interrupted_s = _prefill_within(first_s, end_s, first_s, prefill_s) / engines
    batch = 1 + _mean_beside(first_s, end_s, np.ones(len(calls))) / engines
    step_s = model.decode_step_s(batch, context_tokens + _mean_beside(first_s, end_s, context_tokens) / engines)
    # A call waits for half of the step in progress, and its own first step then reads the others' contexts too.
    longer_steps_s = 1.5 * (step_s - model.decode_step_s(np.ones(len(calls)), context_tokens))
    longer_steps_s += np.minimum(1, batch - 1) * model.step_s / 2

    ttft_s = model.least_ttft_s + (queued_s - start_s) + prefill_s + others_first_s + longer_steps_s
    steps = np.maximum(1, output_tokens - 1)
    return calls.assign(
        expected_ttft_s=ttft_s,
        expected_tpot_s=step_s + interrupted_s / steps,
        expected_duration_s=ttft_s + steps * step_s + interrupted_s,
        crowded=_is_crowded(calls, engines * cache.tokens) if cache and not cache.is_lower_bound else False,
    )


def with_expected_times(trial: CostRecords, model: CostModel, cache: CacheSize | None) -> pd.DataFrame:
    """The good calls of the window, by session, agent and call. `cache` is that of the trial's own arm."""
    calls = trial.calls
    ran = (calls["outcome"] == Outcome.OK) | calls["ttft_s"].notna()
    calls = calls[ran & (calls["phase"] != CallPhase.CALIBRATION)]
    calls = calls.assign(follows_own=calls.duplicated(["session", "agent"]))
    engines = trial.replicas / trial.named_replicas
    parts = [_on_one_replica(own, model, engines, cache) for _, own in calls.groupby("replica")]
    if not parts:
        return calls.set_index(_CALL)
    calls = pd.concat(parts)
    return calls[calls["measured"] & (calls["outcome"] == Outcome.OK)].drop_duplicates(_CALL).set_index(_CALL)
