"""The run as time series, in bins that all share."""

from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.fleet.counters import ComponentMetrics, accumulate
from loadgen.analysis.gpu.energy import energy_curve
from loadgen.analysis.gpu.fleet_split import Fleet
from loadgen.analysis.gpu.time_split import Split
from loadgen.analysis.window import Window
from loadgen.protocols.outcome import OK
from loadgen.store.run import Run

MAX_BINS = 300


def bins(run: Run, window: Window) -> np.ndarray:
    """Edges from the start of the warm-up to the end of the window, which starts on one."""
    load_s = (run.event("window") or {}).get("load_s", window.start_s)
    inside = int(np.clip(round(window.seconds), 1, MAX_BINS))
    width = max(window.seconds, 0.001) / inside
    before = min(MAX_BINS, int((window.start_s - load_s) / width + 1e-6))
    return window.start_s + width * np.arange(-before, inside + 1)


def _mean_open(starts: np.ndarray, ends: np.ndarray, edges: np.ndarray) -> np.ndarray:
    def elapsed(times: np.ndarray) -> np.ndarray:
        times = np.sort(times)
        passed = np.searchsorted(times, edges)
        return passed * edges - np.concatenate([[0], times.cumsum()])[passed]

    return np.diff(elapsed(starts) - elapsed(ends)) / np.diff(edges)


def _rate(curve: tuple[np.ndarray, np.ndarray], edges: np.ndarray) -> np.ndarray:
    return np.diff(np.interp(edges, *curve, left=np.nan, right=np.nan)) / np.diff(edges)


def _gauge(unit: ComponentMetrics, metric: str, edges: np.ndarray) -> np.ndarray:
    if metric not in unit.series:
        return np.full(len(edges) - 1, np.nan)
    times, values = unit.series[metric]
    return _rate((times, np.concatenate([[0], (np.diff(times) * (values[1:] + values[:-1]) / 2).cumsum()])), edges)


def _counter(unit: ComponentMetrics, metric: str, edges: np.ndarray) -> np.ndarray:
    if metric not in unit.series or not (counter := accumulate(unit.series[metric][1])).reliable:
        return np.full(len(edges) - 1, np.nan)
    return _rate((unit.series[metric][0], counter.values), edges)


def _series(
    calls: pd.DataFrame, engines: list[ComponentMetrics], gpus: list[ComponentMetrics], split: Any, edges: np.ndarray
) -> pd.DataFrame:
    starts, unknown = calls["start_s"].to_numpy(), np.full(len(edges) - 1, np.nan)
    reported = calls[(calls["outcome"] == OK) & calls["cached_tokens"].notna() & (calls["phase"] != "prime")]
    cached, prompts = (
        np.histogram(reported["start_s"], edges, weights=reported[n])[0] for n in ("cached_tokens", "prompt_tokens")
    )
    watts = [_rate(curve, edges) if (curve := energy_curve(gpu)) else _gauge(gpu, "power_w", edges) for gpu in gpus]

    def summed(parts: list[np.ndarray]) -> np.ndarray:
        return np.sum(parts, axis=0) if parts else unknown

    phases = split.between(edges) / (np.diff(edges) * split.replicas) if isinstance(split, Split) else [unknown] * 3
    columns = {
        "in_flight": _mean_open(starts, starts + calls["duration_s"].to_numpy(), edges),
        "waiting": summed([_gauge(engine, "waiting", edges) for engine in engines]),
        "kv_usage": summed([_gauge(engine, "kv_usage", edges) / len(engines) for engine in engines]),
        "hit_rate": np.divide(cached, prompts, out=unknown.copy(), where=prompts > 0),
        "power_w": summed(watts),
        **{f"gpu_{phase}_share": values for phase, values in zip(("prefill", "decode", "idle"), phases, strict=True)},
        **{
            f"request_{phase}_s_per_s": summed([_counter(engine, f"{phase}_s", edges) for engine in engines])
            for phase in ("queue", "prefill", "decode")
        },
    }
    return pd.DataFrame(columns)


def timeline(run: Run, fleet: Fleet, edges: np.ndarray, window: Window) -> pd.DataFrame:
    """A row for each bin of the fleet (`replica` is empty) and of each replica. Time counts from the window's start."""
    calls = run.calls[["start_s", "duration_s", "phase", "outcome", "prompt_tokens", "cached_tokens"]]
    tables = {"": _series(calls, fleet.engines, fleet.gpus, fleet.whole, edges)}
    for replica, split in zip(fleet.replicas, fleet.splits, strict=True):
        engines = [replica.engine] if replica.engine else []
        tables[replica.name] = _series(calls.iloc[replica.rows], engines, replica.gpus, split, edges)
    for name, table in tables.items():
        table.insert(0, "replica", name)
        table.insert(1, "time_s", (edges[1:] + edges[:-1]) / 2 - window.start_s)
    return pd.concat(tables.values(), ignore_index=True)
