"""The sampled series of one engine, gateway or GPU, and what a counter's readings add up to."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from loadgen.analysis.stats.figures import Figure
from loadgen.store.records import Unknown
from loadgen.store.samples import ComponentInfo, ComponentKind

# The metrics that only ever rise, by our names for them. Every other metric is a gauge.
COUNTERS = frozenset(
    [
        # An engine's tokens and prefix cache
        "prompt_tokens",
        "computed_tokens",
        "cached_tokens",
        "output_tokens",
        "cache_queries",
        "cache_hits",
        "external_hits",
        "kv_transfers",
        # Its scheduler
        "requests",
        "steps",
        "preemptions",
        # Its speculative decoding
        "drafts",
        "draft_tokens",
        "accepted_tokens",
        # The sums and counts of its histograms
        "queue_s",
        "prefill_s",
        "decode_s",
        "request_s",
        "first_token_s",
        "first_tokens",
        "gap_s",
        "gaps",
        # Its own timing of its GPU
        "gpu_prefill_s",
        "gpu_decode_s",
        "gpu_mixed_s",
        # A gateway's
        "failures",
        "cooldowns",
        "overhead_s",
        # A GPU's
        "energy_j",
    ]
)
_MIN_COVERAGE = 0.9  # the share of a span that samples must cover to give a figure for it


class Series(NamedTuple):
    times: np.ndarray  # in seconds on the run's clock
    values: np.ndarray


NO_READINGS = Series(np.empty(0), np.empty(0))


class TimeSpan(NamedTuple):
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Accumulated:
    values: np.ndarray  # at each reading, the increase since the first
    resets: int
    reliable: bool


def accumulate(readings: np.ndarray) -> Accumulated:
    """One fall is a restart, counted from 0. More, or a bounce straight back, is several processes behind one URL."""
    changes = np.diff(readings)
    fell = changes < -1e-9 * readings[1:]  # a sum over labels can differ in its last digit
    falls = np.flatnonzero(fell)
    if len(falls) == 1:
        before = falls[0]
        bounced = before + 2 < len(readings) and readings[before + 2] >= readings[before]
        reliable = not bounced
    else:
        reliable = len(falls) == 0
    increases = np.where(fell, readings[1:], changes.clip(0))
    return Accumulated(np.concatenate([[0.0], increases.cumsum()]), resets=len(falls), reliable=reliable)


@dataclass(eq=False)
class ComponentMetrics:
    """One engine, gateway or GPU. `read_fleet_metrics` fills it in, but for a GPU's role."""

    source: str  # the --metrics or --gpu whose readings these are
    kind: ComponentKind
    name: str  # within its source
    series: dict[str, Series] = field(default_factory=dict)  # by metric
    info: ComponentInfo = field(default_factory=ComponentInfo)
    refused: dict[str, str] = field(default_factory=dict)  # NVML's reason for giving no reading, by metric
    sources: set[str] = field(default_factory=set)  # every one that reports it
    dropped: dict[str, int] = field(default_factory=dict)  # impossible readings, by metric
    refresh_s: float | None = None  # how often its source updates it, where that is slower than we sample
    cut_short: bool = False  # its samples stop before the run does
    role: StrEnum | None = None  # an `EngineRole` or a `GpuRole`

    @property
    def settings(self) -> dict[str, str]:
        """An engine's cache settings."""
        return self.info.settings or {}

    @property
    def schedulers(self) -> int:
        """How many data-parallel schedulers share an engine's counters."""
        return self.info.schedulers or 1

    def _covered(self, metric: str, start_s: float | None, end_s: float | None) -> TimeSpan | Unknown:
        """The part of a span that the samples cover, if that is nearly all of it."""
        if metric not in self.series:
            return Unknown(f"{self.source} does not give {metric}")
        if end_s is None and self.cut_short:
            return Unknown("samples.jsonl stops before the end of the run")
        times = self.series[metric].times
        if start_s is None:
            start_s = times[0]
        if end_s is None:
            end_s = times[-1]
        covered = TimeSpan(max(start_s, times[0]), min(end_s, times[-1]))
        covered_s = covered.end_s - covered.start_s
        if covered_s <= 0 or covered_s < _MIN_COVERAGE * (end_s - start_s):
            return Unknown(f"the samples of {self.source} do not cover the window")
        return covered

    def increase(self, metric: str, start_s: float | None = None, end_s: float | None = None) -> Figure:
        """A counter's, over a span or from the first sample to the last."""
        span = self._covered(metric, start_s, end_s)
        if isinstance(span, Unknown):
            return span
        times, readings = self.series[metric]
        counter = accumulate(readings)
        if not counter.reliable:
            return Unknown(f"the counters of {self.source} go up and down")
        before, after = np.interp(span, times, counter.values)
        return float(after - before)

    def mean(self, metric: str, start_s: float, end_s: float) -> Figure:
        """A gauge's average over time."""
        span = self._covered(metric, start_s, end_s)
        if isinstance(span, Unknown):
            return span
        times, values = self.series[metric]
        inside = times[(times > span.start_s) & (times < span.end_s)]
        grid = np.concatenate([[span.start_s], inside, [span.end_s]])
        return float(np.trapezoid(np.interp(grid, times, values), grid) / (span.end_s - span.start_s))

    def within(self, metric: str, start_s: float, end_s: float) -> np.ndarray:
        """The readings in a span. There are none if the metric was not sampled."""
        times, values = self.series.get(metric, NO_READINGS)
        return np.asarray(values[(times >= start_s) & (times <= end_s)])

    def peak(self, metric: str, start_s: float, end_s: float) -> Figure:
        values = self.within(metric, start_s, end_s)
        return float(values.max()) if len(values) else Unknown(f"{self.source} gave no {metric} in the window")
