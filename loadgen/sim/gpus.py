"""The simulated host's GPUs, as dcgm-exporter shows them."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from loadgen.sim.metrics import Series, page
from loadgen.sim.replica import Replica
from loadgen.twin.settings import SimSettings

_THERMAL_SLOWDOWN = 0x40  # a bit of NVML's clock event reasons


@dataclass(frozen=True)
class _Gpu:
    joules: float
    watts: float
    busy_share: float
    memory_share: float


class Exporter:
    """A simulated dcgm-exporter. It numbers the replicas' GPUs first, then the idle ones, then another job's."""

    def __init__(self, settings: SimSettings, replicas: dict[int, Replica], clock: Callable[[], float]) -> None:
        self._settings, self._replicas, self._clock = settings, replicas, clock
        self._born_s = clock()
        self._gpus: list[_Gpu] = []
        self.collect()

    def collect(self) -> None:
        settings, age_s = self._settings, self._clock() - self._born_s
        ours = [_Gpu(*replica.gpu(), memory_share=0.9) for replica in self._replicas.values()]
        idle = _Gpu(age_s * settings.idle_w, settings.idle_w, 0.0, 0.0)
        other_job = _Gpu(age_s * settings.prefill_w, settings.prefill_w, 1.0, 0.6)
        self._gpus = ours + [idle] * settings.idle_gpus + [other_job] * settings.other_job_gpus

    async def run(self) -> None:
        while self._settings.gpu_refresh:
            await asyncio.sleep(self._settings.gpu_refresh)
            self.collect()

    def _series(self, number: int, labels: dict[str, object]) -> Iterator[Series]:
        settings, gpu = self._settings, self._gpus[number]
        yield Series("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "counter", round(gpu.joules * 1000), labels)
        yield Series("DCGM_FI_DEV_POWER_USAGE", "gauge", round(gpu.watts, 3), labels)
        yield Series("DCGM_FI_DEV_FB_USED", "gauge", int(settings.memory_bytes * gpu.memory_share) >> 20, labels)
        if not settings.mig:  # NVML has no utilisation for a card that is split
            yield Series("DCGM_FI_DEV_GPU_UTIL", "gauge", round(gpu.busy_share * 100), labels)
        if not settings.stock_gpu_counters:
            yield Series("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", "gauge", settings.prefill_w, labels)
            yield Series("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "gauge", _THERMAL_SLOWDOWN * settings.throttled, labels)

    def _labels(self, number: int) -> list[dict[str, object]]:
        """A GPU's label sets. Under MIG there is one for each slice, and each reports the whole card's power."""
        settings = self._settings
        card: dict[str, object] = {
            "gpu": number,
            "UUID": f"GPU-simulated-{number}",
            "modelName": f"simulated {settings.preset}",
            settings.host_label: "simulated",
        }
        return [card | {"GPU_I_PROFILE": "3g.40gb", "GPU_I_ID": n} for n in (1, 2)] if settings.mig else [card]

    def page(self, replicas: list[int]) -> str:
        """The /metrics text for these replicas' GPUs. Given every replica, it lists the host's other GPUs too."""
        if not self._settings.gpu_refresh:
            self.collect()
        numbers = range(len(self._gpus)) if len(replicas) == len(self._replicas) else replicas
        return page(each for n in numbers for labels in self._labels(n) for each in self._series(n, labels))
