"""Whether an event loop keeps up: how late its timers run, and the CPU that its process uses."""

import random
import time
from typing import Any

_TICKS_S = (0.005, 0.045)
STALL_S = 0.05


class Lag:
    def __init__(self) -> None:
        self._lags: list[float] = []
        self._since, self._cpu_s = time.monotonic(), time.process_time()

    def tick(self) -> float:
        """How long to sleep. A fixed time would fall in step with a busy loop's rounds, and hide their length."""
        sleep_s = random.uniform(*_TICKS_S)
        self._due_at = time.monotonic() + sleep_s
        return sleep_s

    def woke(self) -> None:
        self._lags.append(max(0.0, time.monotonic() - self._due_at))

    def read(self) -> dict[str, Any]:
        """The figures since the last reading."""
        lags, now, cpu_s = self._lags, time.monotonic(), time.process_time()
        reading = {
            "span_s": round(now - self._since, 4),
            "cpu_s": round(cpu_s - self._cpu_s, 4),
            "max_lag_s": round(max(lags), 5) if lags else None,
            "mean_lag_s": round(sum(lags) / len(lags), 5) if lags else None,
            "stalled_s": round(sum(lag for lag in lags if lag > STALL_S), 4),
        }
        self._lags, self._since, self._cpu_s = [], now, cpu_s
        return reading
