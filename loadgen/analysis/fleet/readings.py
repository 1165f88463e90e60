"""Cleaning telemetry: dropping impossible readings, converting units, and finding how often each source refreshes.

A `Unit` is one engine or one GPU, with its sampled series.
"""

import numpy as np

from loadgen.analysis.fleet.counters import ComponentMetrics, Series, units
from loadgen.store.run import Run

MAX_GPU_WATTS = 2500.0  # no card is rated near this
_OVER_POWER_LIMIT = 2.0  # a multiple of the power limit; a real card exceeds it only a little, and briefly
_POSSIBLE = {
    "utilisation": (0.0, 1.0),
    "power_w": (1.0, MAX_GPU_WATTS),
    "power_limit_w": (1.0, MAX_GPU_WATTS),
    "memory_bytes": (0.0, 2.0**41),
    "sm_clock_mhz": (0.0, 10_000.0),
    "memory_clock_mhz": (0.0, 30_000.0),
    "temperature_c": (-40.0, 150.0),
    "throttle_reasons": (0.0, 0xFFFF),
    "energy_j": (0.0, np.inf),
    "kv_usage": (0.0, 1.01),
    "running": (0.0, 1e7),
    "waiting": (0.0, 1e7),
}
_STALEST_S = 60.0  # how old a source's first reading may be
SLOW_REFRESH_S = 2.5  # a source that refreshes less often than this is stale


def _keep(unit: ComponentMetrics, metric: str, possible: np.ndarray) -> None:
    """Keep the readings that the mask `possible` marks, and count the rest in `unit.dropped`."""
    if possible.all():
        return
    times, values = unit.series.pop(metric)
    unit.dropped[metric] = unit.dropped.get(metric, 0) + int((~possible).sum())
    if possible.any():
        unit.series[metric] = Series(times[possible], values[possible])


def _possible_energy(times: np.ndarray, joules: np.ndarray) -> np.ndarray:
    """A mask of the believable readings of an energy counter.

    It may reset to 0, but cannot spike or dip for one reading, or rise faster than any GPU draws power.
    """
    possible = np.ones(len(joules), bool)
    before, here, after = joules[:-2], joules[1:-1], joules[2:]
    neighbours_agree = (before <= after) & (after - before <= MAX_GPU_WATTS * (times[2:] - times[:-2] + _STALEST_S))
    possible[1:-1] = ~(neighbours_agree & ((here < before) | (here > after)))
    # No earlier reading vouches for the first value. It is the wrong one if more of the rest are believable without it.
    without_first = possible & (np.arange(len(joules)) >= np.argmax(joules != joules[0]))
    return max((_without_leaps(times, joules, mask) for mask in (possible, without_first)), key=np.count_nonzero)


def _without_leaps(times: np.ndarray, joules: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The mask `candidates`, less the readings that rose too fast from the last one that was kept."""
    possible = candidates.copy()
    last_j, moved_s = None, times[0] - _STALEST_S
    for index in np.flatnonzero(candidates):
        if last_j is not None and joules[index] != last_j:
            rise_j = joules[index] - last_j if joules[index] > last_j else joules[index]
            if rise_j > MAX_GPU_WATTS * (times[index] - moved_s + SLOW_REFRESH_S):
                possible[index] = False
                continue
            moved_s = times[index]
        last_j = joules[index]
    return possible


def _drop_impossible(unit: ComponentMetrics) -> None:
    for metric, (low, high) in _POSSIBLE.items():
        if metric in unit.series:
            values = unit.series[metric][1]
            _keep(unit, metric, (values >= low) & (values <= high))
    if "power_w" in unit.series and "power_limit_w" in unit.series:
        limit_w = unit.series["power_limit_w"][1].max()
        _keep(unit, "power_w", unit.series["power_w"][1] <= _OVER_POWER_LIMIT * limit_w)
    if "energy_j" in unit.series:
        _keep(unit, "energy_j", _possible_energy(*unit.series["energy_j"]))


def _count_hits_in_tokens(engine: ComponentMetrics) -> None:
    """Convert prefix cache counters from blocks to tokens: vLLM 0.8 counted blocks, and 0.9 kept the names."""
    if not {"cache_queries", "cache_hits", "prompt_tokens"} <= engine.series.keys():
        return
    queries, prompts = (engine.series[metric][1][-1] for metric in ("cache_queries", "prompt_tokens"))
    if not queries or prompts < 4 * queries:
        return
    setting = str(engine.settings.get("block_size", ""))
    block = int(setting) if setting.isdigit() else 2 ** round(np.log2(prompts / queries))
    if prompts > 2 * block * queries:  # too few queries even for blocks, so the cause is something else
        return
    for metric in ("cache_queries", "cache_hits"):
        times, blocks = engine.series[metric]
        engine.series[metric] = Series(times, blocks * block)


def _regular_period(times: np.ndarray, values: np.ndarray) -> float | None:
    """The seconds between a series' changes, if they are regular and well above our sampling interval."""
    periods = np.diff(times[1:][np.diff(values) != 0])
    if len(periods) < 2:
        return None
    period_s, interval_s = float(np.median(periods)), float(np.median(np.diff(times)))
    regular = np.mean(np.abs(periods - period_s) <= 1.1 * interval_s) > 0.8
    return period_s if regular and period_s > 2.5 * interval_s else None


def _energy_period(times: np.ndarray, joules: np.ndarray) -> float | None:
    """An energy counter's refresh period, or None if it changes with nearly every sample.

    A GPU always draws power, so a repeated value means that the exporter had not refreshed.
    """
    moved_s = times[1:][np.diff(joules) != 0]
    if len(moved_s) > 0.9 * (len(times) - 1):
        return None
    if len(moved_s) >= 2:
        return float(np.diff(moved_s).mean())
    return float(np.diff([times[0], *moved_s, times[-1]]).max())  # the period is this or longer


def _refresh_s(unit: ComponentMetrics) -> float | None:
    if len(unit.series.get("energy_j", ((),))[0]) > 2:
        return _energy_period(*unit.series["energy_j"])
    # Only vLLM counts each token as it is generated, so only there does an unchanged counter mean a stale page.
    metric = "output_tokens" if unit.info.get("engine") == "vllm" else "power_w"
    return _regular_period(*unit.series[metric]) if metric in unit.series else None


def is_stale(unit: ComponentMetrics) -> bool:
    return (unit.refresh_s or 0) > SLOW_REFRESH_S


def samples_missing_s(run: Run) -> float:
    """How long before the end of the run samples.jsonl stops, or 0 if that is only a sample or two."""
    finished = run.event("finished")
    if not (finished and run.samples and "values" in run.samples[-1]):
        return 0.0
    missing_s = finished["at_s"] - max(sample["at_s"] for sample in run.samples)
    return missing_s if missing_s > 1 + run.description["settings"].get("sample_interval", 1) else 0.0


def read_telemetry(run: Run) -> list[ComponentMetrics]:
    sampled, cut_short = units(run.samples), bool(samples_missing_s(run))
    for unit in sampled:
        _drop_impossible(unit)
        _count_hits_in_tokens(unit)
        unit.refresh_s = _refresh_s(unit)
        unit.cut_short = cut_short
    return sampled


def reading_warnings(run: Run, sampled: list[ComponentMetrics]) -> list[str]:
    warnings = [
        f"{count:,} readings of {metric} from {unit.source} ({unit.name}) were impossible, and were dropped."
        for unit in sampled
        for metric, count in unit.dropped.items()
    ]
    if missing_s := samples_missing_s(run):
        warnings.append(f"samples.jsonl stops {missing_s:.0f} s before the end of the run, so it gives no totals.")
    stale_engines = {unit.source: unit.refresh_s for unit in sampled if unit.kind == "engine" and is_stale(unit)}
    return warnings + [
        f"{source} refreshes only every {refresh_s:.0f} s, so its figures are coarse. In Ray, lower "
        "RAY_metrics_report_interval_ms."
        for source, refresh_s in stale_engines.items()
    ]
