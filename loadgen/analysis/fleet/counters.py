"""Sampled telemetry as series, and what a counter's readings add up to."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from loadgen.analysis.stats.figures import Figure
from loadgen.store.records import Unknown

COUNTERS = frozenset(
    "prompt_tokens computed_tokens output_tokens cache_queries cache_hits preemptions requests steps queue_s "  # noqa: SIM905
    "prefill_s decode_s first_token_s request_s gap_s gaps failures cooldowns overhead_s energy_j first_tokens "
    "external_hits cached_tokens kv_transfers drafts draft_tokens accepted_tokens gpu_prefill_s gpu_decode_s "
    "gpu_mixed_s".split()
)
_MIN_COVERAGE = 0.9


class Series(NamedTuple):
    times: np.ndarray  # in the run's seconds
    values: np.ndarray


@dataclass(frozen=True)
class Accumulated:
    values: np.ndarray  # the increase since the first reading
    resets: int
    reliable: bool


def accumulate(readings: np.ndarray) -> Accumulated:
    """One fall is a restart, counted from 0. More, or a bounce straight back, is several processes behind one URL."""
    steps = np.diff(readings)
    fell = steps < -1e-9 * readings[1:]  # a sum over labels can differ in its last digit
    falls = np.flatnonzero(fell)
    bounces = any(fall + 2 < len(readings) and readings[fall + 2] >= readings[fall] for fall in falls[:1])
    increases = np.where(fell, readings[1:], steps.clip(0))
    return Accumulated(np.concatenate([[0.0], increases.cumsum()]), len(falls), len(falls) < 2 and not bounces)


@dataclass(eq=False)
class ComponentMetrics:
    """One engine, gateway or GPU."""

    source: str
    kind: str
    name: str
    series: dict[str, Series] = field(default_factory=dict)  # by metric
    info: dict[str, Any] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    sources: set[str] = field(default_factory=set)  # every one that reports it
    dropped: dict[str, int] = field(default_factory=dict)  # impossible readings, by metric
    refresh_s: float | None = None  # how often its source updates it, where that is slower than we sample
    cut_short: bool = False  # its samples stop before the run does
    role: str | None = None  # an engine's `Role`, or a GPU's `GpuRole`

    @property
    def settings(self) -> dict[str, str]:
        return dict(self.info.get("settings", {}))

    def _over(self, metric: str, start_s: float | None, end_s: float | None) -> tuple[float, float] | Unknown:
        """The part of a span that the samples cover, if that is nearly all of it."""
        if metric not in self.series:
            return Unknown(f"{self.source} does not give {metric}")
        if end_s is None and self.cut_short:
            return Unknown("samples.jsonl stops before the end of the run")
        times = self.series[metric][0]
        start_s, end_s = times[0] if start_s is None else start_s, times[-1] if end_s is None else end_s
        first, last = max(start_s, times[0]), min(end_s, times[-1])
        if last <= first or last - first < _MIN_COVERAGE * (end_s - start_s):
            return Unknown(f"the samples of {self.source} do not cover the window")
        return first, last

    def increase(self, metric: str, start_s: float | None = None, end_s: float | None = None) -> Figure:
        """Over a span, or from the first sample to the last."""
        if isinstance(span := self._over(metric, start_s, end_s), Unknown):
            return span
        times, readings = self.series[metric]
        if not (counter := accumulate(readings)).reliable:
            return Unknown(f"the counters of {self.source} go up and down")
        before, after = np.interp(span, times, counter.values)
        return float(after - before)

    def mean(self, metric: str, start_s: float, end_s: float) -> Figure:
        """A gauge's average over time."""
        if isinstance(span := self._over(metric, start_s, end_s), Unknown):
            return span
        times, values = self.series[metric]
        grid = np.concatenate([[span[0]], times[(times > span[0]) & (times < span[1])], [span[1]]])
        return float(np.trapezoid(np.interp(grid, times, values), grid) / (span[1] - span[0]))

    def within(self, metric: str, start_s: float, end_s: float) -> np.ndarray:
        times, values = self.series.get(metric, (np.empty(0), np.empty(0)))
        return values[(times >= start_s) & (times <= end_s)]

    def peak(self, metric: str, start_s: float, end_s: float) -> Figure:
        values = self.within(metric, start_s, end_s)
        return values.max() if len(values) else Unknown(f"{self.source} gave no {metric} in the window")


def units(samples: list[dict[str, Any]]) -> list[ComponentMetrics]:
    """A GPU that two sources report is kept once."""
    found: dict[tuple[str, str, str], ComponentMetrics] = {}
    points: dict[tuple[tuple[str, str, str], str], list[tuple[float, float]]] = defaultdict(list)
    for sample in samples:
        if "values" not in sample:
            continue
        source, kind, name = sample["source"], sample["kind"], sample["unit"]
        identity = ("" if name.startswith("GPU-") and "simulated" not in name else source, kind, name)
        unit = found.get(identity) or found.setdefault(identity, ComponentMetrics(source, kind, name))
        unit.sources.add(source)
        if unit.source == source:
            unit.info |= sample.get("info", {})
            unit.refused |= sample.get("refused", {})
            for metric, value in sample["values"].items():
                points[identity, metric].append((sample["at_s"], value))
    for (identity, metric), pairs in points.items():
        times, values = np.array(pairs, float).T
        found[identity].series[metric] = Series(times, values)
    return sorted(found.values(), key=lambda unit: (unit.source, len(unit.name), unit.name))
