"""The split of GPU time for each replica and for the whole fleet: as the engines timed it, or else estimated."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.replicas import Replica, idle_engines
from loadgen.analysis.fleet.traits import Traits
from loadgen.analysis.gpu.energy_split import LAGS_S
from loadgen.analysis.gpu.time_estimate import estimate_split
from loadgen.analysis.gpu.time_split import Split, sum_splits, timed_by_engine
from loadgen.analysis.latency.stalls import Stall, StallScope
from loadgen.analysis.stats.figures import first_unknown
from loadgen.analysis.window import Window, good_and_measured
from loadgen.store.records import Unknown
from loadgen.store.run import Run


@dataclass(frozen=True)
class FleetSplit:
    by_replica: list[Split | Unknown]  # in the order of the replicas
    whole: Split | Unknown
    parts: list[Split]  # what `whole` is the sum of. An engine that times itself needs no replica's name to count


def split_edges(bin_edges: np.ndarray, gpus: list[ComponentMetrics], window: Window) -> np.ndarray:
    """Every time at which a split will be read: for the timeline, for the window, and beside each energy reading."""
    readings_s = [gpu.series["energy_j"].times for gpu in gpus if "energy_j" in gpu.series]
    lagged_s = [times - lag_s for times in readings_s for lag_s in LAGS_S]
    return np.unique(np.concatenate([bin_edges, [window.start_s, window.end_s], *lagged_s]))


def timed_fleet_split(
    replicas: list[Replica], engines: list[ComponentMetrics], edges: np.ndarray, window: Window
) -> FleetSplit | None:
    """None unless every engine timed its own GPU."""
    if not engines:
        return None
    by_engine = {}
    for engine in engines:
        split = timed_by_engine(engine, edges, window)
        if split is None:
            return None
        by_engine[engine] = split
    parts = list(by_engine.values())
    return FleetSplit(
        by_replica=[by_engine[replica.engine] if replica.engine else replica.no_engine for replica in replicas],
        whole=sum_splits(parts),
        parts=parts,
    )


def _unless_poor(split: Split | Unknown, window: Window) -> Split | Unknown:
    """A poor fit supports nothing that is built on it."""
    if isinstance(split, Unknown):
        return split
    return first_unknown(split.in_window(window).prefill_s) or split


def _some_good_call_is_nameless(calls: pd.DataFrame, replicas: list[Replica]) -> bool:
    named = np.zeros(len(calls), bool)
    for replica in replicas:
        named[replica.rows] = True
    return bool((good_and_measured(calls) & ~named).any())


def _all_unknown(replicas: list[Replica], reason: str) -> FleetSplit:
    unknown = Unknown(reason)
    return FleetSplit(by_replica=[unknown for _ in replicas], whole=unknown, parts=[])


def estimate_fleet_split(
    run: Run,
    replicas: list[Replica],
    engines: list[ComponentMetrics],
    traits: Traits,
    stalls: list[Stall],
    edges: np.ndarray,
    window: Window,
) -> FleetSplit:
    if not replicas:
        return _all_unknown([], "the replica of each call is unknown: no response header names it (--replica-header)")
    if any(stall.scope != StallScope.CALL for stall in stalls):  # its calls' waits would pass for prefill
        return _all_unknown(replicas, "the fleet stalled, and we cannot tell what its GPUs did meanwhile")

    by_replica = [_unless_poor(estimate_split(run, replica, edges, window, traits), window) for replica in replicas]
    if unknown := first_unknown(*by_replica):
        return FleetSplit(by_replica, whole=unknown, parts=[])
    if _some_good_call_is_nameless(run.calls, replicas):
        return _all_unknown(replicas, "some responses did not name their replica")
    idle = idle_engines(replicas, engines)
    if isinstance(idle, Unknown):
        return FleetSplit(by_replica, whole=idle, parts=[])
    parts = [split for split in by_replica if isinstance(split, Split)]
    return FleetSplit(by_replica, whole=sum_splits(parts, idle_replicas=len(idle)), parts=parts)
