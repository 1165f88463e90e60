"""Stepping one replica in real time."""

import asyncio
from collections.abc import Callable

from loadgen.twin.engine import Request
from loadgen.twin.replica import Replica
from loadgen.twin.settings import SimSettings


class RealTimeReplica(Replica):
    """Steps follow the engine's own clock, so a late event loop delays tokens but does not slow the engine."""

    def __init__(self, name: str, settings: SimSettings, clock: Callable[[], float]) -> None:
        super().__init__(name, settings, clock)
        self._call_arrived = asyncio.Event()

    def submit(self, request: Request, on_token: Callable[[], None]) -> None:
        super().submit(request, on_token)
        self._call_arrived.set()

    async def run(self) -> None:
        engine = self.engine
        engine_time_s = self._clock()
        while True:
            while not (engine.running or engine.waiting):
                self._call_arrived.clear()
                await self._call_arrived.wait()
            if not engine.running:
                engine_time_s = max(engine_time_s, engine.waiting[0].arrived_s)
            thawed_s = self.thawed_s(engine_time_s)
            if thawed_s > engine_time_s:
                engine_time_s = thawed_s
                await self._sleep_until(engine_time_s)
            if batch := self.begin_step(engine_time_s):
                engine_time_s = batch.end_s
                await self._sleep_until(engine_time_s)
                self.finish_step()
            else:
                await asyncio.sleep(0)

    async def _sleep_until(self, due_s: float) -> None:
        await asyncio.sleep(max(0.0, due_s - self._clock()))
