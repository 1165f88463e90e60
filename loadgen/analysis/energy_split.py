"""Energy by phase: the energy counter's increases, fitted to prefill, decode and idle seconds."""

from typing import Any

import numpy as np
import scipy  # it loads `optimize`, which is slow, only when that is used

from loadgen.analysis.counters import Unit
from loadgen.analysis.energy import NO_GPU, energy_curve
from loadgen.analysis.figures import Figure, Unknown, ratio
from loadgen.analysis.gpu_time import Split
from loadgen.analysis.window import Window

KEYS = ("prefill_j", "decode_j", "idle_j", "prefill_share", "prefill_w", "decode_w", "idle_w", "above_idle_j")
MIN_SPANS = 8
MIN_SPAN_S = 0.5
MIN_IDLE_S = 1.0  # for each replica
MAX_MISFIT = 0.25
MAX_SHARE_ERROR = 0.1


def _increases(gpus: list[Unit]) -> tuple[np.ndarray, np.ndarray] | Unknown:
    """The times at which all counters can be read, and the joules between them."""
    curves = [curve for gpu in gpus if (curve := energy_curve(gpu))]
    if len(curves) < len(gpus):
        return Unknown("a GPU has no energy counter, and its power reading lags too much to split by phase")
    times = min((times for times, _ in curves), key=len)
    times = times[(times >= max(each[0] for each, _ in curves)) & (times <= min(each[-1] for each, _ in curves))]
    times = times[np.unique(times // MIN_SPAN_S, return_index=True)[1]]
    if len(times) <= MIN_SPANS:
        return Unknown("too few readings of the energy counter")
    return times, np.diff(sum(np.interp(times, *curve) for curve in curves))


def _design(splits: list[Split], replicas: int, times: Any, apart: bool) -> np.ndarray:
    """A column of prefill seconds for each replica, or one for all; the same for decode; then idle seconds."""
    prefill, decode, _ = (np.array(phase) for phase in zip(*(split.between(times) for split in splits), strict=True))
    idle = np.diff(times) * replicas - prefill.sum(0) - decode.sum(0)
    return np.vstack([prefill, decode, idle] if apart else [prefill.sum(0), decode.sum(0), idle]).T


def split_energy(
    splits: list[Split], replicas: int, gpus: list[Unit], joules: Figure, window: Window
) -> dict[str, Any]:
    """The phases are scaled to add up to the measured joules. Watts are for one replica."""
    increases = _increases(gpus) if gpus else Unknown(NO_GPU)
    if isinstance(increases, Unknown) or isinstance(joules, Unknown):
        return next(each for each in (increases, joules) if isinstance(each, Unknown)).each(*KEYS)
    times, drawn = increases
    apart = len(times) > 20 * len(splits)  # replicas may be unequal, but each then needs readings of its own
    design = _design(splits, replicas, times, apart)
    watts, residual = scipy.optimize.nnls(design, drawn)
    if (misfit := residual / np.linalg.norm(drawn)) > MAX_MISFIT:
        return Unknown(f"poor fit: the phases miss the energy counter by {misfit:.0%}").each(*KEYS)
    spent = _design(splits, replicas, [window.start_s, window.end_s], apart)[0]
    phase = np.repeat([0, 1, 2], [len(watts) // 2, len(watts) // 2, 1])
    seconds, parts = np.bincount(phase, spent), np.bincount(phase, spent * watts)
    # Where the mix of phases hardly varies, the readings cannot tell their powers apart.
    covariance = np.linalg.inv(design.T @ design + 1e-6 * np.eye(len(watts))) * residual**2 / (len(drawn) - 3)
    prefill = spent * (phase == 0)
    if np.sqrt(prefill @ covariance @ prefill) > MAX_SHARE_ERROR * parts[:2].sum() or not parts.any():
        return Unknown("poor fit: the mix of prefill and decode varied too little to tell their power apart").each(
            *KEYS
        )
    parts *= joules / parts.sum()
    rested = design[:, -1].sum() >= MIN_IDLE_S * replicas and watts[-1] > 0
    idle_w = watts[-1] if rested else Unknown("the GPUs were never idle for long enough to show their idle power")
    return {
        **dict(zip(KEYS[:3], parts, strict=True)),
        "prefill_share": ratio(parts[0], parts[:2].sum(), "no call ran in the window"),
        "prefill_w": ratio(parts[0], seconds[0], "there was no prefill in the window"),
        "decode_w": ratio(parts[1], seconds[1], "there was no decode in the window"),
        "idle_w": idle_w,
        "above_idle_j": idle_w if isinstance(idle_w, Unknown) else max(0.0, joules - idle_w * seconds.sum()),
    }
