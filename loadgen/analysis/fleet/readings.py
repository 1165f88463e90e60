"""Cleaning telemetry: dropping impossible readings, converting units, and finding how often each source refreshes."""

from typing import NamedTuple

import numpy as np

from loadgen.analysis.fleet.counters import NO_READINGS, ComponentMetrics, Series
from loadgen.analysis.stats.percentiles import median
from loadgen.servers.registry import engine_named

SLOW_REFRESH_S = 2.5  # a source that refreshes less often than this is stale
_MAX_GPU_WATTS = 2500.0  # no card is rated near this
_OVER_POWER_LIMIT = 2.0  # a multiple of the power limit; a real card exceeds it only a little, and briefly
_OLDEST_READING_S = 60.0  # how old a source's first reading may be


class _Range(NamedTuple):
    low: float
    high: float


_POSSIBLE = {
    "utilisation": _Range(0.0, 1.0),
    "power_w": _Range(1.0, _MAX_GPU_WATTS),
    "power_limit_w": _Range(1.0, _MAX_GPU_WATTS),
    "memory_bytes": _Range(0.0, 2.0**41),
    "sm_clock_mhz": _Range(0.0, 10_000.0),
    "memory_clock_mhz": _Range(0.0, 30_000.0),
    "temperature_c": _Range(-40.0, 150.0),
    "throttle_reasons": _Range(0.0, 0xFFFF),
    "energy_j": _Range(0.0, np.inf),
    "kv_usage": _Range(0.0, 1.01),
    "running": _Range(0.0, 1e7),
    "waiting": _Range(0.0, 1e7),
}


def _keep(component: ComponentMetrics, metric: str, possible: np.ndarray) -> None:
    """Keep the readings that the mask `possible` marks, and count the rest as dropped."""
    if possible.all():
        return
    times, values = component.series.pop(metric)
    component.dropped[metric] = component.dropped.get(metric, 0) + int((~possible).sum())
    if possible.any():
        component.series[metric] = Series(times[possible], values[possible])


def _without_spikes(energy: Series) -> np.ndarray:
    """A mask of the readings, less any that is out of line with two neighbours which agree with each other."""
    times, joules = energy
    before = joules[:-2]
    here = joules[1:-1]
    after = joules[2:]
    most_joules = _MAX_GPU_WATTS * (times[2:] - times[:-2] + _OLDEST_READING_S)
    neighbours_agree = (before <= after) & (after - before <= most_joules)
    possible = np.ones(len(joules), bool)
    possible[1:-1] = ~(neighbours_agree & ((here < before) | (here > after)))
    return possible


def _without_leaps(energy: Series, candidates: np.ndarray) -> np.ndarray:
    """The mask `candidates`, less the readings that rose too fast from the last one that was kept."""
    times, joules = energy
    possible = candidates.copy()
    last_j = None
    moved_s = times[0] - _OLDEST_READING_S
    for index in np.flatnonzero(candidates):
        if last_j is not None and joules[index] != last_j:
            was_reset = joules[index] < last_j
            rise_j = joules[index] if was_reset else joules[index] - last_j
            if rise_j > _MAX_GPU_WATTS * (times[index] - moved_s + SLOW_REFRESH_S):
                possible[index] = False
                continue
            moved_s = times[index]
        last_j = joules[index]
    return possible


def _possible_energy(energy: Series) -> np.ndarray:
    """A mask of the believable readings of an energy counter.

    It may reset to 0, but cannot spike or dip for one reading, or rise faster than any GPU draws power.
    """
    smooth = _without_spikes(energy)
    # No earlier reading vouches for the first value. It is the wrong one if more of the rest are believable without it.
    first_change = np.argmax(energy.values != energy.values[0])
    with_first = _without_leaps(energy, smooth)
    without_first = _without_leaps(energy, smooth & (np.arange(len(smooth)) >= first_change))
    return without_first if without_first.sum() > with_first.sum() else with_first


def drop_impossible_readings(component: ComponentMetrics) -> None:
    series = component.series
    for metric, possible in _POSSIBLE.items():
        if metric in series:
            values = series[metric].values
            _keep(component, metric, (values >= possible.low) & (values <= possible.high))
    if "power_w" in series and "power_limit_w" in series:
        limit_w = series["power_limit_w"].values.max()
        _keep(component, "power_w", series["power_w"].values <= _OVER_POWER_LIMIT * limit_w)
    if "energy_j" in series:
        _keep(component, "energy_j", _possible_energy(series["energy_j"]))


def count_hits_in_tokens(engine: ComponentMetrics) -> None:
    """Convert the prefix cache's counters to tokens, where an older engine counts blocks under the same names."""
    if not {"cache_queries", "cache_hits", "prompt_tokens"} <= engine.series.keys():
        return
    queries = engine.series["cache_queries"].values[-1]
    prompt_tokens = engine.series["prompt_tokens"].values[-1]
    if not queries or prompt_tokens < 4 * queries:
        return
    setting = str(engine.settings.get("block_size", ""))
    block_tokens = int(setting) if setting.isdigit() else 2 ** round(np.log2(prompt_tokens / queries))
    if prompt_tokens > 2 * block_tokens * queries:  # too few queries even for blocks, so the cause is something else
        return
    for metric in ("cache_queries", "cache_hits"):
        times, blocks = engine.series[metric]
        engine.series[metric] = Series(times, blocks * block_tokens)


def _change_times(series: Series) -> np.ndarray:
    return np.asarray(series.times[1:][np.diff(series.values) != 0])


def _regular_period_s(series: Series) -> float | None:
    """The seconds between a series' changes, if they are regular and well above our sampling interval."""
    periods_s = np.diff(_change_times(series))
    if len(periods_s) < 2:
        return None
    period_s = median(periods_s)
    sample_interval_s = median(np.diff(series.times))
    regular = np.mean(np.abs(periods_s - period_s) <= 1.1 * sample_interval_s) > 0.8
    return period_s if regular and period_s > 2.5 * sample_interval_s else None


def _energy_period_s(energy: Series) -> float | None:
    """An energy counter's refresh period, or None if it changes with nearly every sample.

    A GPU always draws power, so a repeated value means that the exporter had not refreshed.
    """
    changes_s = _change_times(energy)
    if len(changes_s) > 0.9 * (len(energy.times) - 1):
        return None
    if len(changes_s) >= 2:
        return float(np.diff(changes_s).mean())
    return float(np.diff([energy.times[0], *changes_s, energy.times[-1]]).max())  # the period is this or longer


def refresh_period_s(component: ComponentMetrics) -> float | None:
    """How often its source updates it, or None if nothing shows that to be slower than we sample."""
    energy = component.series.get("energy_j", NO_READINGS)
    if len(energy.times) > 2:
        return _energy_period_s(energy)
    # An unchanged count of tokens means a stale page only where each token is counted as it is generated.
    metric = "output_tokens" if engine_named(component.info.engine).counts_tokens_live else "power_w"
    return _regular_period_s(component.series[metric]) if metric in component.series else None


def is_stale(component: ComponentMetrics) -> bool:
    return (component.refresh_s or 0) > SLOW_REFRESH_S
