"""All that was sampled from a fleet, gathered into series, cleaned, and sorted by kind."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loadgen.analysis.fleet.counters import ComponentMetrics, Series
from loadgen.analysis.fleet.engines import assign_engine_roles
from loadgen.analysis.fleet.readings import count_hits_in_tokens, drop_impossible_readings, refresh_period_s
from loadgen.store.run import Run
from loadgen.store.samples import ComponentKind, Sample


@dataclass(frozen=True)
class FleetMetrics:
    components: list[ComponentMetrics]  # of every kind, in order of source and name
    missing_end_s: float = 0.0  # how long before the end of the run the samples stop

    @property
    def engines(self) -> list[ComponentMetrics]:
        return self._of_kind(ComponentKind.ENGINE)

    @property
    def gateways(self) -> list[ComponentMetrics]:
        return self._of_kind(ComponentKind.GATEWAY)

    @property
    def gpus(self) -> list[ComponentMetrics]:
        """Every GPU that was sampled, whether or not it served our calls."""
        return self._of_kind(ComponentKind.GPU)

    @property
    def simulated(self) -> bool:
        return any(component.info.simulated for component in self.components)

    def _of_kind(self, kind: ComponentKind) -> list[ComponentMetrics]:
        return [component for component in self.components if component.kind == kind]


class _Identity(NamedTuple):
    source: str | None  # None where the name is unique by itself
    kind: ComponentKind
    name: str


def _identity(sample: Sample) -> _Identity:
    """A real GPU has the same UUID whichever source reports it."""
    is_uuid = sample.component.startswith("GPU-") and "simulated" not in sample.component
    return _Identity(None if is_uuid else sample.source, sample.kind, sample.component)


def _gather(samples: list[Sample]) -> ComponentMetrics:
    """From the samples of one component. Where several sources report it, the first one's readings are kept."""
    first = samples[0]
    component = ComponentMetrics(first.source, first.kind, first.component)
    times = defaultdict(list)
    values = defaultdict(list)
    for sample in samples:
        component.sources.add(sample.source)
        if sample.source != component.source:
            continue
        if sample.info is not None and sample.info != component.info:
            component.info = component.info.updated(sample.info)
        component.refused |= sample.refused or {}
        for metric, value in sample.values.items():
            times[metric].append(sample.at_s)
            values[metric].append(value)
    for metric in times:
        component.series[metric] = Series(np.array(times[metric], float), np.array(values[metric], float))
    return component


def gather_components(samples: Iterable[Sample]) -> list[ComponentMetrics]:
    """The series just as they were sampled."""
    by_component = defaultdict(list)
    for sample in samples:
        by_component[_identity(sample)].append(sample)
    components = [_gather(own_samples) for own_samples in by_component.values()]
    # By length first, so that engine 10 comes after engine 9.
    return sorted(components, key=lambda component: (component.source, len(component.name), component.name))


def _missing_end_s(run: Run) -> float:
    """How long before the end of the run samples.jsonl stops, or 0 if that is only a sample or two."""
    finished = run.log.finished
    lines = run.telemetry.lines
    if not (finished and lines and isinstance(lines[-1], Sample)):
        return 0.0
    missing_s = finished.at_s - max(line.at_s for line in lines)
    return missing_s if missing_s > 1 + run.metadata.settings.sample_interval else 0.0


def read_fleet_metrics(run: Run) -> FleetMetrics:
    metrics = FleetMetrics(gather_components(run.telemetry.samples), _missing_end_s(run))
    for component in metrics.components:
        drop_impossible_readings(component)
        count_hits_in_tokens(component)
        component.refresh_s = refresh_period_s(component)
        component.cut_short = metrics.missing_end_s > 0
    assign_engine_roles(metrics.engines, len(run.calls))
    return metrics
