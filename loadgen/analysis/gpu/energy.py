"""The energy that the GPUs drew. The boundary is the GPU: no CPU, fans or cooling."""

from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from loadgen.analysis.fleet.counters import ComponentMetrics, Series, accumulate
from loadgen.analysis.fleet.readings import is_stale
from loadgen.analysis.stats.figures import Figure, total
from loadgen.analysis.window import Window
from loadgen.store.records import Unknown

NO_GPU = "no GPU was sampled (--gpu)"
REFRESH_FIX = "for dcgm-exporter, set --collect-interval=1000"
_CHANGING = {"power_w", "utilisation", "sm_clock_mhz", "temperature_c"}
_LEAST_REFRESHES = 3
_LEAST_POWER_READINGS = 30  # each is of one moment
# NVML's clock event reasons. A software power cap (0x4) is normal under load, and is left out.
THROTTLES = {0x08: "hardware slowdown", 0x20: "thermal slowdown", 0x40: "thermal slowdown", 0x80: "power brake"}


class EnergyMethod(StrEnum):
    COUNTER = "counter"  # the GPU's own energy counter
    INTEGRATED = "integrated"  # its power readings, integrated over time


class Throttling(NamedTuple):
    share: float  # of the samples in the window
    reasons: list[str]


def energy_curve(gpu: ComponentMetrics) -> Series | None:
    """The counter's increase at the moments that it moved.

    dcgm-exporter repeats a reading until its next collection, every 30 seconds by default.
    """
    times, readings = gpu.series.get("energy_j", (np.empty(0), np.empty(0)))
    if len(times) < 2 or not (counter := accumulate(readings)).reliable:
        return None
    moved = np.flatnonzero(np.diff(counter.values) > 0) + 1
    fresh = np.concatenate([[0], moved]) if len(moved) > 0.9 * (len(times) - 1) else moved
    return Series(times[fresh], counter.values[fresh]) if len(fresh) > 1 else None


def _stale_mean_watts(gpu: ComponentMetrics, window: Window) -> Figure:
    """Between the refreshes inside the window. One outside it would bring in the priming or the drain."""
    times, joules = energy_curve(gpu) or (np.empty(0), np.empty(0))
    inside = np.flatnonzero((times >= window.start_s) & (times <= window.end_s))
    if len(inside) < _LEAST_REFRESHES:
        return Unknown(f"{gpu.source} refreshed {len(inside)} times in the window, too few for a mean ({REFRESH_FIX})")
    first, last = inside[0], inside[-1]
    return float((joules[last] - joules[first]) / (times[last] - times[first]))


def _mean_watts(gpu: ComponentMetrics, window: Window) -> tuple[Figure, str]:
    if is_stale(gpu) and "energy_j" in gpu.series:
        return _stale_mean_watts(gpu, window), "counter"
    if is_stale(gpu) and window.seconds < _LEAST_POWER_READINGS * (gpu.refresh_s or 0):
        return Unknown(f"{gpu.source} gave too few fresh power readings for a mean ({REFRESH_FIX})"), "integrated"
    if curve := energy_curve(gpu):
        first, last = max(window.start_s, curve[0][0]), min(window.end_s, curve[0][-1])
        if last > first and last - first >= 0.9 * window.seconds:
            before, after = np.interp([first, last], *curve)
            return (after - before) / (last - first), "counter"
    return gpu.mean("power_w", window.start_s, window.end_s), "integrated"


def energy(gpus: list[ComponentMetrics], window: Window) -> dict[str, Any]:
    each = [_mean_watts(gpu, window) for gpu in gpus]
    if isinstance(watts := total([mean for mean, _ in each], NO_GPU), Unknown):
        return watts.each("joules", "mean_watts", "method") | {"gpus": len(gpus)}
    method = "integrated" if any(method == "integrated" for _, method in each) else "counter"
    return {"joules": watts * window.seconds, "mean_watts": watts, "method": method, "gpus": len(gpus)}


def joules_drawn(gpus: list[ComponentMetrics], window: Window) -> Figure:
    joules: Figure = energy(gpus, window)["joules"]
    return joules


def throttled(gpu: ComponentMetrics, window: Window) -> Throttling:
    """The share of samples with a harmful throttle reason, and those reasons."""
    reasons = gpu.within("throttle_reasons", window.start_s, window.end_s).astype(np.uint64)
    names = sorted({name for bit, name in THROTTLES.items() if (reasons & bit).any()})
    return Throttling(float(np.mean(reasons & sum(THROTTLES) > 0)) if names else 0.0, names)


def gpu_figures(gpu: ComponentMetrics, sampled: dict[str, Any], window: Window) -> dict[str, Any]:
    """`sampled` with the share of samples that were throttled, and without what a stale source cannot support."""
    throttled_share: Figure = throttled(gpu, window)[0]
    if not len(gpu.within("throttle_reasons", window.start_s, window.end_s)):
        throttled_share = Unknown(
            f"{gpu.source} gives no throttle reasons; add DCGM_FI_DEV_CLOCKS_EVENT_REASONS to dcgm-exporter's counters"
        )
    if is_stale(gpu):
        watts = _mean_watts(gpu, window)[0]
        if "energy_j" in sampled:
            sampled = sampled | {"energy_j": watts if isinstance(watts, Unknown) else watts * window.seconds}
        if isinstance(watts, Unknown):
            sampled = sampled | {name: watts.each("mean", "max") for name in sampled.keys() & _CHANGING}
    return sampled | {"throttled_share": throttled_share}


def gpu_warnings(gpus: list[ComponentMetrics], window: Window) -> list[str]:
    warnings = []
    for gpu in gpus:
        share, reasons = throttled(gpu, window)
        if reasons:
            name = gpu.info.get("index", gpu.name)
            warnings.append(
                f"GPU {name} of {gpu.source} was throttled in {share:.0%} of samples: {', '.join(reasons)}."
            )
        if is_stale(gpu):
            warnings.append(
                f"{gpu.source} refreshes its readings only about every {gpu.refresh_s:.0f} s or more seldom, so energy "
                f"is coarse or unknown ({REFRESH_FIX})."
            )
    return list(dict.fromkeys(warnings))
