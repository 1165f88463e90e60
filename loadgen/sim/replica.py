"""Driving one engine in real time, and the power that it would draw."""

import asyncio
import math
from collections import deque
from collections.abc import Callable

from loadgen.twin.engine import Batch, Engine, Request
from loadgen.twin.settings import SimSettings


class Replica:
    """Steps follow the engine's own clock, so a late event loop delays tokens but does not slow the engine."""

    def __init__(self, name: str, settings: SimSettings, clock: Callable[[], float]) -> None:
        self.name, self.engine = name, Engine(settings)
        self._clock, self._born_s = clock, clock()
        self._listeners: dict[Request, Callable[[], None]] = {}
        self._work = asyncio.Event()
        self.batch: Batch | None = None  # the step in progress
        self._freeze_s: float | None = None
        self._readings: deque[tuple[float, float, float]] = deque([(self._born_s, 0.0, 0.0)])

    def submit(self, request: Request, on_token: Callable[[], None]) -> None:
        freeze_after = self.engine.settings.freeze_after
        if self._freeze_s is None and freeze_after is not None:
            self._freeze_s = self._clock() + freeze_after
        self._listeners[request] = on_token
        self.engine.waiting.append(request)
        self._work.set()

    def withdraw(self, request: Request) -> None:
        del self._listeners[request]
        if not request.finished:
            self.engine.abort(request)

    def thawed_s(self, now_s: float) -> float:
        """When a step that is due now can begin."""
        if self._freeze_s is None or now_s < self._freeze_s:
            return now_s
        return max(now_s, self._freeze_s + (self.engine.settings.freeze_for or math.inf))

    async def run(self) -> None:
        engine, now_s = self.engine, self._clock()
        while True:
            while not (engine.running or engine.waiting):
                self._work.clear()
                await self._work.wait()
            if not engine.running:
                now_s = max(now_s, engine.waiting[0].arrived_s)
            if self.thawed_s(now_s) > now_s:
                now_s = self.thawed_s(now_s)
                await asyncio.sleep(now_s - self._clock())
            self.batch = batch = engine.begin(now_s)
            await asyncio.sleep(max(0.0, batch.end_s - self._clock()) if batch else 0)
            if batch:
                self.batch, now_s = None, batch.end_s
                for request in engine.finish(batch):
                    self._listeners[request]()

    def truth(self) -> dict[str, float]:
        """True seconds and joules by phase up to this moment, with the share of the step in progress."""
        now_s, settings, totals = self._clock(), self.engine.settings, self.engine.totals
        prefill_s, decode_s = totals["prefill_seconds"], totals["decode_seconds"]
        decode_j = totals["decode_joules"]
        if batch := self.batch:
            share = min(1.0, max(0.0, (now_s - batch.start_s) / max(batch.end_s - batch.start_s, 1e-12)))
            prefill_s, decode_s = prefill_s + share * batch.prefill_s, decode_s + share * batch.decode_s
            decode_j += share * batch.decode_s * batch.decode_w
        idle_s = now_s - self._born_s - prefill_s - decode_s
        seconds = {"prefill_s": prefill_s, "decode_s": decode_s, "idle_s": idle_s}
        joules = (prefill_s * settings.prefill_w, decode_j, idle_s * settings.idle_w)
        return seconds | dict(zip(("prefill_j", "decode_j", "idle_j"), joules, strict=True))

    def gpu(self) -> tuple[float, float, float]:
        """Joules so far, then watts and the busy share since a reading at least a second old, as NVML averages."""
        now_s, truth = self._clock(), self.truth()
        joules, busy_s = (
            truth["prefill_j"] + truth["decode_j"] + truth["idle_j"],
            truth["prefill_s"] + truth["decode_s"],
        )
        while len(self._readings) > 1 and self._readings[1][0] <= now_s - 1:
            self._readings.popleft()
        then_s, joules_then, busy_then_s = self._readings[0]
        self._readings.append((now_s, joules, busy_s))
        span_s = max(now_s - then_s, 1e-9)
        return joules, (joules - joules_then) / span_s, (busy_s - busy_then_s) / span_s
