"""The time and energy split, for each replica and for the fleet."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from loadgen.analysis.fleet import agreement as servers
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.engines import NO_ENGINE
from loadgen.analysis.fleet.replicas import Replica, identify, idle_engines
from loadgen.analysis.fleet.traits import Traits
from loadgen.analysis.gpu import energy, energy_split
from loadgen.analysis.gpu import time_estimate as gpu_time
from loadgen.analysis.gpu import time_split as gpu_split
from loadgen.analysis.gpu.time_split import Split
from loadgen.analysis.latency.stalls import Stall, StallScope
from loadgen.analysis.stats.figures import Figure, ratio, spread
from loadgen.analysis.window import Window
from loadgen.protocols.outcome import OK
from loadgen.store.records import Unknown
from loadgen.store.run import Run

_COLUMNS = [
    "measured",
    "outcome",
    "start_s",
    "duration_s",
    "ttft_s",
    "tpot_s",
    "prompt_tokens",
    "cached_tokens",
    "output_tokens",
    "hidden_tokens",
]


@dataclass(frozen=True)
class Fleet:
    engines: list[ComponentMetrics]
    gpus: list[ComponentMetrics]
    replicas: list[Replica]
    splits: list[Split | Unknown]
    whole: Split | Unknown
    parts: list[Split]  # what `whole` is the sum of


def _sound(split: Split | Unknown, window: Window) -> Split | Unknown:
    """A poor fit supports nothing that is built on it."""
    seconds = split if isinstance(split, Unknown) else split.figures(window)["prefill_s"]
    return seconds if isinstance(seconds, Unknown) else split


def _edges(bins: np.ndarray, gpus: list[ComponentMetrics], window: Window) -> np.ndarray:
    """Every time at which a split will be read."""
    readings = [gpu.series["energy_j"][0] for gpu in gpus if "energy_j" in gpu.series]
    lagged = [times - lag_s for times in readings for lag_s in energy_split.LAGS_S]
    return np.unique(np.concatenate([bins, [window.start_s, window.end_s], *lagged]))


def _estimated(
    replicas: list[Replica], engines: list[ComponentMetrics], splits: list[Split | Unknown]
) -> Split | Unknown:
    """The whole fleet's, from each replica's."""
    idle = idle_engines(replicas, engines)
    whole = gpu_split.combine(splits, 0 if isinstance(idle, Unknown) else len(idle))
    return idle if isinstance(whole, Split) and isinstance(idle, Unknown) else whole


def _all_named(run: Run, replicas: list[Replica]) -> bool:
    named = np.zeros(len(run.calls), bool)
    for replica in replicas:
        named[replica.rows] = True
    return not (run.calls["measured"] & (run.calls["outcome"] == OK) & ~named).any()


def _replica_split(
    run: Run, replica: Replica, edges: np.ndarray, window: Window, traits: Traits, stalls: list[Stall]
) -> Split | Unknown:
    if any(stall.scope != StallScope.CALL for stall in stalls):  # its calls' waits would pass for prefill
        return Unknown("the fleet stalled, and we cannot tell what its GPUs did meanwhile")
    return _sound(gpu_time.estimate(run, replica, edges, window, traits), window)


def survey(
    run: Run,
    engines: list[ComponentMetrics],
    gpus: list[ComponentMetrics],
    window: Window,
    bins: np.ndarray,
    fleet_mismatch: Figure,
    traits: Traits,
    stalls: list[Stall],
) -> Fleet:
    """`gpus` are those that serve. An engine's own timing of its GPU is used where every engine has one."""
    replicas, edges = identify(run, engines, gpus, fleet_mismatch), _edges(bins, gpus, window)
    timed = {engine: split for engine in engines if (split := gpu_split.timed_by_engine(engine, edges, window))}
    if engines and len(timed) == len(engines) and not servers.traffic_warning(fleet_mismatch):
        own = [timed[r.engine] if r.engine else Unknown(r.doubt or NO_ENGINE) for r in replicas]
        return Fleet(engines, gpus, replicas, own, gpu_split.combine([*timed.values()], 0), [*timed.values()])
    splits = [_replica_split(run, replica, edges, window, traits, stalls) for replica in replicas]
    if all(isinstance(split, Split) for split in splits) and splits and not _all_named(run, replicas):
        splits = [Unknown("some responses did not name their replica")] * len(splits)
    parts = [split for split in splits if isinstance(split, Split)]
    return Fleet(engines, gpus, replicas, splits, _estimated(replicas, engines, splits), parts)


def _phases(
    whole: Split | Unknown, parts: list[Any], gpus: list[ComponentMetrics], joules: Figure, window: Window
) -> dict[str, Any]:
    if isinstance(whole, Unknown):
        return {"gpu_time": whole.each(*gpu_split.KEYS), "energy": whole.each(*energy_split.KEYS)}
    by_phase = energy_split.split_energy(parts, whole.replicas, gpus, joules, window)
    return {"gpu_time": whole.figures(window), "energy": by_phase}


def split_figures(run: Run, fleet: Fleet, joules: Figure, window: Window, foreign: bool) -> dict[str, Any]:
    request_time = servers.request_time(run.calls[_COLUMNS], fleet.engines, window, foreign)
    from_engine = isinstance(fleet.whole, Split) and fleet.whole.from_engine
    phases = _phases(fleet.whole, fleet.parts, fleet.gpus, joules, window)
    return {"request_time": request_time, **phases, "gpu_time_source": "engine" if from_engine else "estimate"}


def replica_figures(run: Run, fleet: Fleet, window: Window) -> dict[str, Any]:
    figures = {}
    for replica, split in zip(fleet.replicas, fleet.splits, strict=True):
        calls, engine = run.calls[_COLUMNS].iloc[replica.rows], replica.engine
        good = calls[calls["measured"] & (calls["outcome"] == OK)]
        reported = good[good["cached_tokens"].notna()]
        joules = energy.energy(replica.gpus, window)["joules"]
        phases = _phases(split, [split], replica.gpus, joules, window)
        if fleet.gpus and not replica.gpus:
            joules = Unknown("which GPUs are this replica's is not known (`replicas` in a config file)")
            phases["energy"] = joules.each(*energy_split.KEYS)
        figures[replica.name] = {
            "engine": {"source": engine.source, "unit": engine.name} if engine else Unknown(replica.doubt or NO_ENGINE),
            "foreign_share": replica.foreign_share,
            "calls": len(good),
            "output_tokens": good["output_tokens"].sum(min_count=1),
            "request_s": good["duration_s"].sum(),
            "hit_rate": ratio(
                reported["cached_tokens"].sum(), reported["prompt_tokens"].sum(), "no cached tokens were reported"
            ),
            "ttft_s": spread(good["ttft_s"], (50, 95)),
            "tpot_s": spread(good["tpot_s"], (50, 95)),
            "request_time": servers.request_time(
                calls, [engine] if engine else [], window, servers.is_foreign(replica.foreign_share)
            ),
            "gpu_time": phases["gpu_time"],
            "energy": phases["energy"] | {"joules": joules},
            **(split.details if isinstance(split, Split) else {}),
        }
    return figures
