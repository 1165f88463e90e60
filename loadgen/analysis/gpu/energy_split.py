"""Energy by phase: the energy counter's increases, fitted to prefill, decode and idle seconds.

Decode draws more as its batch grows, so its power is a rising curve over the batch, and not one figure.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # it loads `optimize`, which is slow, only when that is used

from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.readings import is_stale
from loadgen.analysis.gpu.energy import NO_GPU, REFRESH_FIX, energy_curve
from loadgen.analysis.gpu.time_split import Split
from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.analysis.window import Window
from loadgen.store.records import Unknown

KEYS = ("prefill_j", "decode_j", "idle_j", "prefill_share", "prefill_w", "decode_w", "idle_w", "above_idle_j")
LAGS_S = np.linspace(0, 1, 9)  # how old a reading may be, from an exporter that collects once a second
MIN_SPANS = 8
MIN_STALE_SPANS = 40
MIN_SPAN_S = 0.5
MIN_IDLE_S = 1.0  # for each replica
MAX_MISFIT = 0.25
MAX_SHARE_ERROR = 0.1
MAX_IDLE_ERROR = 0.1
_PREFILL, _DECODE, _IDLE = range(3)


@dataclass(frozen=True)
class EnergySplit:
    """The window's joules by phase. They add up to the measured joules."""

    prefill_j: Figure
    decode_j: Figure
    idle_j: Figure
    prefill_share: Figure  # of prefill and decode together
    prefill_w: Figure  # what one replica draws in that phase
    decode_w: Figure
    idle_w: Figure
    above_idle_j: Figure  # all the joules, less what the GPUs would have drawn with no calls


@dataclass(frozen=True)
class _Readings:
    times: np.ndarray  # at which all counters can be read
    joules: np.ndarray  # between them


@dataclass(frozen=True)
class _Design:
    """Seconds of each kind, in each span between some times. The idle seconds are the last column."""

    seconds: np.ndarray
    phase: np.ndarray  # of each column
    plain: np.ndarray  # whether it counts its seconds in full, or weighs decode seconds by their batch


@dataclass(frozen=True)
class _Fit:
    design: _Design
    watts: np.ndarray
    residual: float

    def error(self, seconds: np.ndarray) -> float:
        """The standard error of the joules of these seconds. A batch's weight that came out 0 is held there."""
        free = self.design.plain | (self.watts > 0)
        columns = self.design.seconds[:, free]
        variance = self.residual**2 / max(1, len(columns) - free.sum())
        covariance = np.linalg.inv(columns.T @ columns + 1e-6 * np.eye(free.sum())) * variance
        return float(np.sqrt(max(0.0, seconds[free] @ covariance @ seconds[free])))


def _readings(gpus: list[ComponentMetrics]) -> _Readings | Unknown:
    curves = [curve for gpu in gpus if (curve := energy_curve(gpu))]
    if stale := [gpu for gpu in gpus if is_stale(gpu)]:
        if len(curves) < len(gpus) or min(len(times) for times, _ in curves) <= MIN_STALE_SPANS:
            return Unknown(f"the energy counter refreshes too seldom, every {stale[0].refresh_s:.0f} s ({REFRESH_FIX})")
    elif len(curves) < len(gpus):
        return Unknown("a GPU has no energy counter, and its power reading lags too much to split by phase")
    times = min((times for times, _ in curves), key=len)
    times = times[(times >= max(each[0] for each, _ in curves)) & (times <= min(each[-1] for each, _ in curves))]
    times = times[np.unique(times // MIN_SPAN_S, return_index=True)[1]]
    if len(times) <= MIN_SPANS:
        return Unknown("too few readings of the energy counter")
    return _Readings(times, np.diff(sum(np.interp(times, *curve) for curve in curves)))


def _design(splits: list[Split], replicas: int, times: Any, apart: bool) -> _Design:
    """With `apart`, each replica has a prefill and a decode column of its own."""
    prefill, decode, _ = (np.array(phase) for phase in zip(*(split.between(times) for split in splits), strict=True))
    idle = np.diff(times) * replicas - prefill.sum(0) - decode.sum(0)
    if not apart:
        prefill, decode = prefill.sum(0, keepdims=True), decode.sum(0, keepdims=True)
    by_batch = np.sum([split.by_batch_between(times) for split in splits], axis=0)
    widths = [len(prefill), len(decode), len(by_batch), 1]
    return _Design(
        seconds=np.vstack([prefill, decode, by_batch, idle]).T,
        phase=np.repeat([_PREFILL, _DECODE, _DECODE, _IDLE], widths),
        plain=np.repeat([True, True, False, True], widths),
    )


def _fit(splits: list[Split], replicas: int, readings: _Readings, apart: bool) -> _Fit:
    designs = [_design(splits, replicas, readings.times - lag_s, apart) for lag_s in LAGS_S]
    fits = [_Fit(design, *scipy.optimize.nnls(design.seconds, readings.joules)) for design in designs]
    return min(fits, key=lambda fit: fit.residual)


def _idle_watts(fit: _Fit, replicas: int, gpus: list[ComponentMetrics]) -> Figure:
    idle_w, one_second = fit.watts[-1], (fit.design.phase == _IDLE).astype(float)
    rested = fit.design.seconds[:, -1].sum() >= MIN_IDLE_S * replicas
    if rested and fit.error(one_second) < MAX_IDLE_ERROR * idle_w:
        return float(idle_w)
    if any(map(is_stale, gpus)):
        return Unknown(f"the energy counter refreshes too seldom to show idle power ({REFRESH_FIX})")
    return Unknown("the GPUs were never idle for long enough to show their idle power")


def split_energy(
    splits: list[Split], replicas: int, gpus: list[ComponentMetrics], joules: Figure, window: Window
) -> dict[str, Any]:
    """The phases are scaled to add up to the measured joules. Watts are for one replica."""
    readings = _readings(gpus) if gpus else Unknown(NO_GPU)
    if isinstance(readings, Unknown):
        return readings.each(*KEYS)
    if isinstance(joules, Unknown):
        return joules.each(*KEYS)
    apart = len(readings.times) > 20 * len(splits)  # replicas may be unequal, but each then needs readings of its own
    fit = _fit(splits, replicas, readings, apart)
    if (misfit := fit.residual / np.linalg.norm(readings.joules)) > MAX_MISFIT:
        return Unknown(f"poor fit: the phases miss the energy counter by {misfit:.0%}").each(*KEYS)
    spent = _design(splits, replicas, [window.start_s, window.end_s], apart).seconds[0]
    phase = fit.design.phase
    seconds = np.bincount(phase, spent * fit.design.plain)
    parts = np.bincount(phase, spent * fit.watts)
    # Where the mix of phases hardly varies, the readings cannot tell their powers apart.
    if not parts.any() or fit.error(spent * (phase == _PREFILL)) > MAX_SHARE_ERROR * parts[:_IDLE].sum():
        why = "poor fit: the mix of prefill and decode varied too little to tell their power apart"
        return Unknown(why).each(*KEYS)
    parts *= joules / parts.sum()
    idle_w = _idle_watts(fit, replicas, gpus)
    return {
        **dict(zip(KEYS[:3], parts, strict=True)),
        "prefill_share": ratio(parts[_PREFILL], parts[:_IDLE].sum(), "no call ran in the window"),
        "prefill_w": ratio(parts[_PREFILL], seconds[_PREFILL], "there was no prefill in the window"),
        "decode_w": ratio(parts[_DECODE], seconds[_DECODE], "there was no decode in the window"),
        "idle_w": idle_w,
        "above_idle_j": idle_w if isinstance(idle_w, Unknown) else max(0.0, joules - idle_w * seconds.sum()),
    }
