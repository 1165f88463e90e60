"""Readings from local GPUs, through NVML.

Where its counters mislead: on Ampere and later, power is an average over one second; the energy counter (Volta and
later) moves only every 20-100 ms; and utilisation is the share of time that any kernel ran, so decode reads near 100%
whatever the headroom.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

from loadgen.store.samples import ComponentInfo, ComponentKind
from loadgen.telemetry.reading import Reading, Unavailable


def _either(*readers: Callable[[Any], float]) -> Callable[[Any], float]:
    """Drivers rename functions: take the first that this one has."""

    def read(gpu: Any) -> float:
        for reader in readers[:-1]:
            with suppress(pynvml.NVMLError_FunctionNotFound, AttributeError):
                return reader(gpu)
        return readers[-1](gpu)

    return read


_FIELDS: dict[str, Callable[[Any], float]] = {
    "energy_j": lambda gpu: pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000,
    "power_w": lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
    "memory_bytes": lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).used,
    "utilisation": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100,
    "sm_clock_mhz": lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM),
    "memory_clock_mhz": lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM),
    "temperature_c": _either(
        lambda gpu: pynvml.nvmlDeviceGetTemperatureV(gpu, pynvml.NVML_TEMPERATURE_GPU),
        lambda gpu: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU),
    ),
    "throttle_reasons": _either(
        lambda gpu: pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu),
        lambda gpu: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
    ),
    "power_limit_w": lambda gpu: pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
}


def _optional(read: Callable[..., str], *gpu: Any) -> str | None:
    with suppress(pynvml.NVMLError, UnicodeDecodeError):
        return read(*gpu)
    return None


class LocalGpus:
    """All of this machine's GPUs, or those with the given indexes (NVML's order, as in nvidia-smi)."""

    def __init__(self, indexes: list[int] | None = None) -> None:
        self._indexes = indexes
        self._gpus: list[tuple[Any, str, dict[str, Any]]] = []

    def _open(self) -> None:
        try:
            pynvml.nvmlInit()
            indexes = self._indexes or range(pynvml.nvmlDeviceGetCount())
            handles = {index: pynvml.nvmlDeviceGetHandleByIndex(index) for index in indexes}
        except pynvml.NVMLError_InvalidArgument as error:
            raise Unavailable(f"this machine has no GPU with one of the indexes {self._indexes}") from error
        except pynvml.NVMLError as error:
            raise Unavailable(f"NVML did not start ({error}); is the NVIDIA driver installed here?") from error
        if not handles:
            raise Unavailable("NVML found no GPU")
        driver = _optional(pynvml.nvmlSystemGetDriverVersion)
        for index, gpu in handles.items():
            info = {"name": _optional(pynvml.nvmlDeviceGetName, gpu), "driver": driver, "index": str(index)}
            self._gpus.append((gpu, _optional(pynvml.nvmlDeviceGetUUID, gpu) or str(index), info))

    def read(self) -> list[Reading]:
        if not self._gpus:
            self._open()
        readings = []
        for gpu, unit, info in self._gpus:
            values, refused = {}, {}
            for name, read in _FIELDS.items():
                try:
                    values[name] = float(read(gpu))
                except pynvml.NVMLError as error:
                    refused[name] = str(error)
            readings.append(Reading(ComponentKind.GPU, unit, values, ComponentInfo.from_dict(info), refused))
        return readings
