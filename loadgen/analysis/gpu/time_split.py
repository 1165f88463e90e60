"""GPU time split into prefill, decode and idle, for a replica or a fleet, as running totals over the run."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from loadgen.analysis.fleet.counters import ComponentMetrics, accumulate
from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.analysis.window import Window
from loadgen.store.records import Unknown

MAX_HALF_WIDTH = 0.15  # of the prefill share's interval; a wider one is a poor fit
KEYS = ("prefill_s", "decode_s", "idle_s", "wall_s", "prefill_share", "prefill_share_low", "prefill_share_high")
BATCH_KNOTS = np.array([1, 4, 16, 64, 256])
_ENGINE_SECONDS = ("gpu_prefill_s", "gpu_decode_s", "gpu_mixed_s")


@dataclass(frozen=True)
class GpuTime:
    """Seconds of the window by phase, summed over replicas. A replica counts once, however many GPUs it has."""

    prefill_s: Figure
    decode_s: Figure
    idle_s: Figure
    wall_s: Figure  # the sum of the three
    prefill_share: Figure  # of prefill and decode together
    prefill_share_low: Figure  # the interval that the true share lies in
    prefill_share_high: Figure


class PhaseSeconds(NamedTuple):
    """Each has an entry for each span of time."""

    prefill_s: np.ndarray
    decode_s: np.ndarray
    idle_s: np.ndarray


def batch_ramps(batch: np.ndarray) -> np.ndarray:
    """The basis of a function that is piecewise linear in log batch size.

    There is a row for each range between two BATCH_KNOTS. It is 0 for a batch below the range, and rises to 1 across
    it.
    """
    low, high = np.log(BATCH_KNOTS[:-1, None]), np.log(BATCH_KNOTS[1:, None])
    return ((np.log(batch) - low) / (high - low)).clip(0, 1)


@dataclass
class Split:
    """Cumulative GPU seconds at each time in `edges`, for one replica or summed over several."""

    edges: np.ndarray
    prefill: np.ndarray
    decode: np.ndarray
    doubt: np.ndarray  # seconds that could belong to the other phase, or to neither
    replicas: int = 1
    stall_s: float = 0.0  # request-seconds that decoding calls lost in long mixed steps
    preempted_s: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)
    decode_by_batch: np.ndarray | None = None  # decode seconds, weighted by each of `batch_ramps`
    from_engine: bool = False  # the engine timed its own GPU, so nothing is estimated

    def between(self, times: Any) -> PhaseSeconds:
        """Prefill, decode and idle seconds in each span between consecutive times."""
        prefill, decode = (np.diff(np.interp(times, self.edges, each)) for each in (self.prefill, self.decode))
        wall = np.diff(times) * self.replicas
        busy = np.clip(prefill + decode, 0, wall)
        return PhaseSeconds(busy - decode.clip(0, busy), decode.clip(0, busy), wall - busy)

    def by_batch_between(self, times: Any) -> np.ndarray:
        if self.decode_by_batch is None:
            return np.zeros((len(BATCH_KNOTS) - 1, len(times) - 1))
        return np.array([np.diff(np.interp(times, self.edges, ramp)) for ramp in self.decode_by_batch])

    def figures(self, window: Window) -> dict[str, Any]:
        span = [window.start_s, window.end_s]
        prefill, decode, idle = (float(each[0]) for each in self.between(span))
        share = ratio(prefill, prefill + decode, "no call ran in the window")
        if isinstance(share, Unknown):
            return dict(zip(KEYS, (prefill, decode, idle, idle, share, share, share), strict=True))
        half = float(np.diff(np.interp(span, self.edges, self.doubt))[0]) / (prefill + decode)
        low, high = max(0.0, share - half), min(1.0, share + half)
        if (high - low) / 2 > MAX_HALF_WIDTH:
            why = "too few or too uneven decode-only steps (a longer run has a longer calibration)"
            return Unknown(f"poor fit: prefill could be anything from {low:.0%} to {high:.0%}; {why}").each(*KEYS)
        return dict(zip(KEYS, (prefill, decode, idle, prefill + decode + idle, share, low, high), strict=True))


def timed_by_engine(engine: ComponentMetrics, edges: np.ndarray, window: Window) -> Split | None:
    """The split from SGLang's own GPU timers, or None if they are missing or implausible.

    A pass that mixes prefill and decode counts half towards each.
    """
    schedulers = engine.info.get("schedulers", 1)
    in_window = [engine.increase(metric, window.start_s, window.end_s) for metric in _ENGINE_SECONDS]
    seconds = [each for each in in_window if not isinstance(each, Unknown)]
    if len(seconds) < len(in_window) or not 0 < sum(seconds) <= 1.05 * schedulers * (window.seconds + 1):
        return None
    series = (engine.series[metric] for metric in _ENGINE_SECONDS)
    prefill, decode, mixed = (np.interp(edges, times, accumulate(values).values) for times, values in series)
    split = Split(edges, prefill + mixed / 2, decode + mixed / 2, mixed / 2, schedulers, from_engine=True)
    return None if isinstance(split.figures(window)["prefill_share"], Unknown) else split


def combine(splits: list[Split | Unknown], idle_replicas: int) -> Split | Unknown:
    """The sum of the replicas' splits, which is unknown if any of them is."""
    known = [split for split in splits if isinstance(split, Split)]
    if not splits or len(known) < len(splits):
        nameless = Unknown("the replica of each call is unknown: no response header names it (--replica-header)")
        return next((split for split in splits if isinstance(split, Unknown)), nameless)
    return Split(
        edges=known[0].edges,
        prefill=np.sum([split.prefill for split in known], axis=0),
        decode=np.sum([split.decode for split in known], axis=0),
        doubt=np.sum([split.doubt for split in known], axis=0),
        replicas=sum(split.replicas for split in known) + idle_replicas,
        stall_s=sum(split.stall_s for split in known),
        preempted_s=sum(split.preempted_s for split in known),
        from_engine=all(split.from_engine for split in known),
    )
