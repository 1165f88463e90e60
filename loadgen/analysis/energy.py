"""The energy that the GPUs drew. The boundary is the GPU: no CPU, fans or cooling."""

from typing import Any

import numpy as np

from loadgen.analysis.counters import Unit, accumulate
from loadgen.analysis.figures import Figure, Unknown, total
from loadgen.analysis.window import Window

NO_GPU = "no GPU was sampled (--gpu)"
# NVML's clock event reasons. A software power cap (0x4) is normal under load, and is left out.
THROTTLES = {0x08: "hardware slowdown", 0x20: "thermal slowdown", 0x40: "thermal slowdown", 0x80: "power brake"}


def energy_curve(gpu: Unit) -> tuple[np.ndarray, np.ndarray] | None:
    """The counter's increase at the moments that it moved.

    dcgm-exporter repeats a reading until its next collection, every 30 seconds by default.
    """
    times, readings = gpu.series.get("energy_j", (np.empty(0), np.empty(0)))
    if len(times) < 2 or not (counter := accumulate(readings)).reliable:
        return None
    moved = np.flatnonzero(np.diff(counter.values) > 0) + 1
    fresh = np.concatenate([[0], moved]) if len(moved) > 0.9 * (len(times) - 1) else moved
    return (times[fresh], counter.values[fresh]) if len(fresh) > 1 else None


def _mean_watts(gpu: Unit, window: Window) -> tuple[Figure, str]:
    if curve := energy_curve(gpu):
        first, last = max(window.start_s, curve[0][0]), min(window.end_s, curve[0][-1])
        if last > first and last - first >= 0.9 * window.seconds:
            before, after = np.interp([first, last], *curve)
            return (after - before) / (last - first), "counter"
    return gpu.mean("power_w", window.start_s, window.end_s), "integrated"


def energy(gpus: list[Unit], window: Window) -> dict[str, Any]:
    each = [_mean_watts(gpu, window) for gpu in gpus]
    if isinstance(watts := total([mean for mean, _ in each], NO_GPU), Unknown):
        return watts.each("joules", "mean_watts", "method") | {"gpus": len(gpus)}
    method = "integrated" if any(method == "integrated" for _, method in each) else "counter"
    return {"joules": watts * window.seconds, "mean_watts": watts, "method": method, "gpus": len(gpus)}


def throttled(gpu: Unit, window: Window) -> tuple[float, list[str]]:
    """The share of samples with a harmful throttle reason, and those reasons."""
    reasons = gpu.within("throttle_reasons", window.start_s, window.end_s).astype(np.uint64)
    names = sorted({name for bit, name in THROTTLES.items() if (reasons & bit).any()})
    return (float(np.mean(reasons & sum(THROTTLES) > 0)) if names else 0.0), names


def gpu_warnings(gpus: list[Unit], window: Window) -> list[str]:
    warnings = []
    for gpu in gpus:
        share, reasons = throttled(gpu, window)
        if reasons:
            name = gpu.info.get("index", gpu.name)
            warnings.append(
                f"GPU {name} of {gpu.source} was throttled in {share:.0%} of samples: {', '.join(reasons)}."
            )
        curve, times = energy_curve(gpu), gpu.series.get("energy_j", ((),))[0]
        if len(times) > 4 and (curve is None or len(curve[0]) < min(len(times) / 2, 20)):
            warnings.append(
                f"The energy counter of {gpu.source} seldom moved, so energy is coarse. "
                "For dcgm-exporter, set --collect-interval=1000."
            )
    return list(dict.fromkeys(warnings))
