"""All that was sampled from a fleet, cleaned and sorted by kind."""

from dataclasses import dataclass

from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.engines import assign_roles
from loadgen.analysis.fleet.readings import read_telemetry
from loadgen.store.run import Run


@dataclass(frozen=True)
class FleetMetrics:
    components: list[ComponentMetrics]  # of every kind, in order of source and name

    @property
    def engines(self) -> list[ComponentMetrics]:
        return [component for component in self.components if component.kind == "engine"]

    @property
    def gateways(self) -> list[ComponentMetrics]:
        return [component for component in self.components if component.kind == "gateway"]

    @property
    def gpus(self) -> list[ComponentMetrics]:
        """Every GPU that was sampled, whether or not it served our calls."""
        return [component for component in self.components if component.kind == "gpu"]

    @property
    def simulated(self) -> bool:
        return any(component.info.get("simulated") for component in self.components)


def read_fleet_metrics(run: Run) -> FleetMetrics:
    metrics = FleetMetrics(read_telemetry(run))
    assign_roles(metrics.engines, len(run.calls))
    return metrics
