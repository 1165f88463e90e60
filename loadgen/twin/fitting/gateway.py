"""What observed calls show of the gateway: how long it holds a call, and how it chooses a replica."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy  # it loads `stats`, which is slow, only when that is used

from loadgen.analysis.cache.hit_rate import STICKY
from loadgen.analysis.stats.percentiles import median
from loadgen.twin.fitting.observed import previous_in_conversation
from loadgen.twin.settings import Routing

_MIN_CALLS = 10
_MOST_CALLS = 1000  # that are looked at
_APART_S = 0.05  # calls that come closer together than this may queue in the gateway
_MIN_CHOICES = 30  # between replicas that were not equally busy
_MOST_MISSES = 0.3  # of the least busy replica, as a share of those that chance would give


@dataclass(frozen=True)
class GatewayDelay:
    each_call_s: float
    each_token_s: float


@dataclass(frozen=True)
class InferredRouting:
    routing: Routing
    doubt: str | None = None  # why it is an assumption


def gateway_delay(calls: pd.DataFrame) -> GatewayDelay | None:
    """None where the gateway does not report it. It is then part of the wait before the engine's queue."""
    reported = calls[calls["gateway_s"].notna() & (calls["start_s"].diff().abs() > _APART_S)]
    if len(reported) < _MIN_CALLS:
        reported = calls[calls["gateway_s"].notna()]
    if reported.empty:
        return None
    reported = reported.iloc[:: len(reported) // _MOST_CALLS + 1]
    tokens = reported["prompt_tokens"].to_numpy(float)
    delay_s = reported["gateway_s"].to_numpy(float)
    lengths_vary = tokens.max() > 2 * tokens.min()
    each_token_s = max(0.0, float(scipy.stats.siegelslopes(delay_s, tokens).slope)) if lengths_vary else 0.0
    return GatewayDelay(max(0.0, median(delay_s - each_token_s * tokens)), each_token_s)


def _stays(calls: pd.DataFrame) -> bool | None:
    """Whether a conversation's calls keep to one replica. None if there are too few to tell."""
    previous = previous_in_conversation(calls, "replica")
    stayed = (previous == calls["replica"])[previous.notna()]
    return bool(stayed.mean() >= STICKY) if len(stayed) >= _MIN_CALLS else None


def _calls_in_flight(calls: pd.DataFrame, at_s: np.ndarray) -> np.ndarray:
    started = np.searchsorted(np.sort(calls["start_s"]), at_s)
    ended = np.searchsorted(np.sort(calls["start_s"] + calls["duration_s"]), at_s, "right")
    return np.asarray(started - ended)


def _loads(calls: pd.DataFrame) -> pd.DataFrame:
    """For each call, a column for each replica: the calls that it had as this one started."""
    at_s = calls["start_s"].to_numpy()
    return pd.DataFrame({name: _calls_in_flight(own, at_s) for name, own in calls.groupby("replica")}, calls.index)


def _goes_to_least_busy(calls: pd.DataFrame, loads: pd.DataFrame) -> bool:
    is_least = loads.eq(loads.min(axis=1), axis=0).to_numpy()
    had_choice = ~is_least.all(axis=1)
    if had_choice.sum() < _MIN_CHOICES:
        return False
    chose_least = is_least[np.arange(len(calls)), loads.columns.get_indexer(pd.Index(calls["replica"]))]
    by_chance = is_least[had_choice].mean()
    return bool(1 - chose_least[had_choice].mean() <= _MOST_MISSES * (1 - by_chance))


def infer_routing(calls: pd.DataFrame) -> InferredRouting:
    if calls["replica"].nunique() < 2:
        return InferredRouting(Routing.SESSION, "one replica shows no routing")
    loads = _loads(calls)
    stays_with_id = _stays(calls[calls["has_session_id"]])
    stays_without_id = _stays(calls[~calls["has_session_id"]])
    # A gateway that breaks ties in favour of its first replica also keeps calls together, while the fleet is idle.
    spreads_when_idle = calls["replica"][loads.sum(axis=1) == 0].nunique() > 1
    if stays_without_id and spreads_when_idle:
        return InferredRouting(Routing.CACHE_AWARE)
    if stays_with_id and stays_without_id is None:
        return InferredRouting(Routing.SESSION, "sessions kept to their replicas, as cache-aware routing would do too")
    if stays_with_id and not stays_without_id:
        return InferredRouting(Routing.SESSION)
    if _goes_to_least_busy(calls, loads):
        return InferredRouting(Routing.LEAST_BUSY)
    if stays_with_id is None:
        return InferredRouting(Routing.SESSION, "too few calls had a session id to show whether the gateway heeds it")
    return InferredRouting(Routing.RANDOM)
