"""The fleet as it served a run: its replicas, its serving GPUs, and the split of their time."""

from dataclasses import dataclass

import numpy as np

from loadgen.analysis.fleet import agreement
from loadgen.analysis.fleet.checked_calls import CheckedCalls
from loadgen.analysis.fleet.metrics import FleetMetrics
from loadgen.analysis.fleet.traits import Traits
from loadgen.analysis.gpu import fleet_split
from loadgen.analysis.gpu.roles import GpuRoles, assign_gpu_roles
from loadgen.analysis.latency.stalls import Stall
from loadgen.analysis.stats.figures import Figure
from loadgen.analysis.window import Window
from loadgen.store.run import Run


@dataclass(frozen=True)
class Fleet(fleet_split.Fleet):
    metrics: FleetMetrics
    checked: CheckedCalls
    traits: Traits
    gpu_roles: GpuRoles
    foreign_share: Figure

    @property
    def counted_only_our_calls(self) -> bool:
        """False if /metrics counted more tokens than we sent, or fewer."""
        return not agreement.traffic_warning(self.foreign_share)


def survey_fleet(
    run: Run,
    metrics: FleetMetrics,
    checked: CheckedCalls,
    traits: Traits,
    stalls: list[Stall],
    window: Window,
    bin_edges: np.ndarray,
) -> Fleet:
    share = agreement.mismatch(checked.agreement, metrics.engines)
    roles = assign_gpu_roles(run, metrics.gpus, metrics.engines, window, agreement.is_foreign(share))
    fleet = fleet_split.survey(run, metrics.engines, roles.serving, window, bin_edges, share, traits, stalls)
    return Fleet(**vars(fleet), metrics=metrics, checked=checked, traits=traits, gpu_roles=roles, foreign_share=share)
