"""Readings from local GPUs, through NVML.

Where its counters mislead: on Ampere and later, power is an average over one second; the energy counter (Volta and
later) moves only every 20-100 ms; and utilisation is the share of time that any kernel ran, so decode reads near 100%
whatever the headroom.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynvml

from loadgen.store.samples import ComponentInfo, ComponentKind
from loadgen.telemetry.reading import Reading, Unavailable


def _first_supported(*readers: Callable[[Any], float]) -> Callable[[Any], float]:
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
    "temperature_c": _first_supported(
        lambda gpu: pynvml.nvmlDeviceGetTemperatureV(gpu, pynvml.NVML_TEMPERATURE_GPU),
        lambda gpu: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU),
    ),
    "throttle_reasons": _first_supported(
        lambda gpu: pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu),
        lambda gpu: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
    ),
    "power_limit_w": lambda gpu: pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
}


def _optional(read: Callable[..., str], *gpu: Any) -> str | None:
    with suppress(pynvml.NVMLError, UnicodeDecodeError):
        return read(*gpu)
    return None


@dataclass(frozen=True)
class _Device:
    handle: Any  # NVML's
    component: str  # its UUID, or its index if NVML will not give that
    info: ComponentInfo

    def read(self) -> Reading:
        values = {}
        refused = {}
        for metric, read_metric in _FIELDS.items():
            try:
                values[metric] = float(read_metric(self.handle))
            except pynvml.NVMLError as error:
                refused[metric] = str(error)
        return Reading(ComponentKind.GPU, self.component, values, self.info, refused)


def _open_devices(indexes: list[int] | None) -> list[_Device]:
    try:
        pynvml.nvmlInit()
        wanted_indexes = indexes or range(pynvml.nvmlDeviceGetCount())
        handles = {index: pynvml.nvmlDeviceGetHandleByIndex(index) for index in wanted_indexes}
    except pynvml.NVMLError_InvalidArgument as error:
        raise Unavailable(f"this machine has no GPU with one of the indexes {indexes}") from error
    except pynvml.NVMLError as error:
        raise Unavailable(f"NVML did not start ({error}); is the NVIDIA driver installed here?") from error
    if not handles:
        raise Unavailable("NVML found no GPU")
    driver = _optional(pynvml.nvmlSystemGetDriverVersion)
    devices = []
    for index, handle in handles.items():
        name = _optional(pynvml.nvmlDeviceGetName, handle)
        uuid = _optional(pynvml.nvmlDeviceGetUUID, handle)
        # From a dict, so that what NVML would not give is stored as null.
        info = ComponentInfo.from_dict({"name": name, "driver": driver, "index": str(index)})
        devices.append(_Device(handle, uuid or str(index), info))
    return devices


class LocalGpus:
    """All of this machine's GPUs, or those with the given indexes (NVML's order, as in nvidia-smi)."""

    def __init__(self, indexes: list[int] | None = None) -> None:
        self._indexes = indexes
        self._devices: list[_Device] = []

    def read(self) -> list[Reading]:
        if not self._devices:
            self._devices = _open_devices(self._indexes)
        return [device.read() for device in self._devices]
