"""One engine on its GPUs: its freezes, and the time and energy that it has spent."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from loadgen.twin.engine import Engine
from loadgen.twin.request import Request
from loadgen.twin.settings import FleetSettings

_POWER_AVERAGE_S = 1.0  # as NVML's


@dataclass(frozen=True)
class PhaseTotals:
    """The true seconds and joules of each GPU by phase, which the analyses try to estimate from outside."""

    prefill_s: float = 0.0
    decode_s: float = 0.0
    idle_s: float = 0.0
    prefill_j: float = 0.0
    decode_j: float = 0.0
    idle_j: float = 0.0

    @property
    def busy_s(self) -> float:
        return self.prefill_s + self.decode_s

    @property
    def joules(self) -> float:
        return self.prefill_j + self.decode_j + self.idle_j


@dataclass(frozen=True)
class GpuReading:
    joules: float  # so far
    watts: float
    busy_share: float  # 0 to 1


@dataclass(frozen=True)
class _PastTotals:
    at_s: float
    totals: PhaseTotals


class Replica:
    def __init__(self, name: str, settings: FleetSettings, clock: Callable[[], float]) -> None:
        self.name = name
        self.engine = Engine(settings)
        self.freezes_at_s = math.inf
        self._clock = clock
        self._started_s = clock()
        self._past_totals = deque([_PastTotals(self._started_s, PhaseTotals())])  # at each `read_gpu`

    def submit(self, request: Request) -> None:
        freeze_after = self.engine.settings.freeze_after
        if freeze_after is not None:
            self.freezes_at_s = min(self.freezes_at_s, self._clock() + freeze_after)
        self.engine.submit(request)

    @property
    def waiting_calls(self) -> int:
        return self.engine.waiting_calls(self._clock())

    def thawed_s(self, now_s: float) -> float:
        """When a step that is due now can begin."""
        if now_s < self.freezes_at_s:
            return now_s
        return max(now_s, self.freezes_at_s + (self.engine.settings.freeze_for or math.inf))

    def phase_totals(self) -> PhaseTotals:
        """Up to this moment, with the part of the span in progress that has passed. Unknown power counts as 0."""
        now_s = self._clock()
        prefill_s = self.engine.totals.gpu_prefill_s
        decode_s = self.engine.totals.gpu_decode_s
        decode_j = self.engine.totals.gpu_decode_j
        if span := self.engine.span:
            done_share = min(1.0, max(0.0, (now_s - span.start_s) / span.seconds(span.steps)))
            prefill_s += done_share * span.prefill_s
            decode_s += done_share * span.decode_s
            decode_j += done_share * span.decode_s * span.decode_w
        idle_s = now_s - self._started_s - prefill_s - decode_s
        return PhaseTotals(
            prefill_s=prefill_s,
            decode_s=decode_s,
            idle_s=idle_s,
            prefill_j=prefill_s * (self.engine.settings.prefill_w or 0.0),
            decode_j=decode_j,
            idle_j=idle_s * (self.engine.settings.idle_w or 0.0),
        )

    def read_gpu(self) -> GpuReading:
        """Power and the busy share are means since an earlier reading that is at least a second old."""
        now_s = self._clock()
        totals = self.phase_totals()
        while len(self._past_totals) > 1 and self._past_totals[1].at_s <= now_s - _POWER_AVERAGE_S:
            self._past_totals.popleft()
        past = self._past_totals[0]
        self._past_totals.append(_PastTotals(now_s, totals))
        span_s = max(now_s - past.at_s, 1e-9)
        return GpuReading(
            joules=totals.joules,
            watts=(totals.joules - past.totals.joules) / span_s,
            busy_share=(totals.busy_s - past.totals.busy_s) / span_s,
        )
