"""One engine on one GPU: its step in progress, its freezes, and the time and energy that it has spent."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from loadgen.twin.engine import Batch, Engine, Request
from loadgen.twin.settings import SimSettings

_POWER_AVERAGE_S = 1.0  # as NVML's


@dataclass(frozen=True)
class PhaseTotals:
    """The true seconds and joules of a GPU by phase, which the analyses try to estimate from outside."""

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
    """Its owner keeps the time, real or virtual: `begin_step`, wait until that batch's `end_s`, then `finish_step`."""

    def __init__(self, name: str, settings: SimSettings, clock: Callable[[], float]) -> None:
        self.name = name
        self.engine = Engine(settings)
        self.batch: Batch | None = None  # the step in progress
        self._clock = clock
        self._started_s = clock()
        self._listeners: dict[Request, Callable[[], None]] = {}
        self._freezes_at_s: float | None = None
        self._past_totals = deque([_PastTotals(self._started_s, PhaseTotals())])  # at each `read_gpu`

    def submit(self, request: Request, on_token: Callable[[], None]) -> None:
        freeze_after = self.engine.settings.freeze_after
        if self._freezes_at_s is None and freeze_after is not None:
            self._freezes_at_s = self._clock() + freeze_after
        self._listeners[request] = on_token
        self.engine.waiting.append(request)

    def withdraw(self, request: Request) -> None:
        """Its sender has gone, whether or not the reply is whole."""
        del self._listeners[request]
        if not request.finished:
            self.engine.abort(request)

    def thawed_s(self, now_s: float) -> float:
        """When a step that is due now can begin."""
        if self._freezes_at_s is None or now_s < self._freezes_at_s:
            return now_s
        return max(now_s, self._freezes_at_s + (self.engine.settings.freeze_for or math.inf))

    def begin_step(self, now_s: float) -> Batch | None:
        self.batch = self.engine.begin(now_s)
        return self.batch

    def finish_step(self) -> None:
        """Apply the step in progress, if there is one, and tell the sender of each call that got a token."""
        batch = self.batch
        if not batch:
            return
        self.batch = None
        for request in self.engine.finish(batch):
            self._listeners[request]()

    def phase_totals(self) -> PhaseTotals:
        """Up to this moment, with the part of the step in progress that has passed."""
        now_s = self._clock()
        prefill_s = self.engine.totals.gpu_prefill_s
        decode_s = self.engine.totals.gpu_decode_s
        decode_j = self.engine.totals.gpu_decode_j
        if batch := self.batch:
            step_s = max(batch.end_s - batch.start_s, 1e-12)
            done_share = min(1.0, max(0.0, (now_s - batch.start_s) / step_s))
            prefill_s += done_share * batch.prefill_s
            decode_s += done_share * batch.decode_s
            decode_j += done_share * batch.decode_s * batch.decode_w
        idle_s = now_s - self._started_s - prefill_s - decode_s
        return PhaseTotals(
            prefill_s=prefill_s,
            decode_s=decode_s,
            idle_s=idle_s,
            prefill_j=prefill_s * self.engine.settings.prefill_w,
            decode_j=decode_j,
            idle_j=idle_s * self.engine.settings.idle_w,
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
