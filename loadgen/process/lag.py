"""Whether an event loop keeps up: how late its timers run, and the CPU that its process uses."""

import random
import time
from dataclasses import dataclass

import psutil

_TICKS_S = (0.005, 0.045)
STALL_S = 0.05
_CPUS = psutil.cpu_count() or 1


@dataclass(frozen=True)
class LagReading:
    span_s: float  # the time that it covers
    cpu_s: float  # used by the whole process
    max_lag_s: float | None  # how late a timer ran; None if none ran
    mean_lag_s: float | None
    stalled_s: float  # the sum of the lags over STALL_S
    host_cpu_share: float  # of all the host's CPUs, by all programs


def _host_idle_s() -> float:
    """Of the mean CPU. psutil's own percentages start afresh in each greenlet."""
    return psutil.cpu_times().idle / _CPUS


class Lag:
    """Its owner's loop repeats: sleep for `tick()` seconds, then call `woke()`."""

    def __init__(self) -> None:
        self._lags_s: list[float] = []
        self._read_at = time.monotonic()
        self._cpu_s = time.process_time()
        self._due_at = self._read_at
        self._host_idle_s = _host_idle_s()

    def tick(self) -> float:
        """How long to sleep. A fixed time would fall in step with a busy loop's rounds, and hide their length."""
        sleep_s = random.uniform(*_TICKS_S)
        self._due_at = time.monotonic() + sleep_s
        return sleep_s

    def woke(self) -> None:
        self._lags_s.append(max(0.0, time.monotonic() - self._due_at))

    def take_reading(self) -> LagReading:
        """The figures since the last reading."""
        lags_s = self._lags_s
        now = time.monotonic()
        cpu_s = time.process_time()
        host_idle_s = _host_idle_s()
        host_idle_share = (host_idle_s - self._host_idle_s) / (now - self._read_at)
        reading = LagReading(
            span_s=round(now - self._read_at, 4),
            cpu_s=round(cpu_s - self._cpu_s, 4),
            max_lag_s=round(max(lags_s), 5) if lags_s else None,
            mean_lag_s=round(sum(lags_s) / len(lags_s), 5) if lags_s else None,
            stalled_s=round(sum(lag_s for lag_s in lags_s if lag_s > STALL_S), 4),
            host_cpu_share=round(max(0.0, 1 - host_idle_share), 2),
        )
        self._lags_s = []
        self._read_at = now
        self._cpu_s = cpu_s
        self._host_idle_s = host_idle_s
        return reading
