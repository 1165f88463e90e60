"""A worker's end of Locust's channel: questions to the master, its clock, and records that wait for room."""

import time
from typing import Any

import gevent
import orjson
from gevent.event import AsyncResult
from gevent.queue import Queue

from loadgen.store.call import Call
from loadgen.store.folder import pack_chunks
from loadgen.store.job import Clock

UNWRITTEN_BATCHES = 8  # on their way to the master's disk
MAX_HELD_CALLS = 100_000
MASTER_SILENT_S = 30.0
_PINGS = 8


class Channel:
    def __init__(self, runner: Any) -> None:
        self._runner, self._answers = runner, Queue()
        self.told = {name: AsyncResult() for name in ("job", "prime", "go", "halt", "bye")}
        self._calls: list[Call] = []
        self._chunks: list[bytes] = []
        self.health: list[dict[str, Any]] = []
        self._unwritten, self._refused = 0, 0
        for name, result in self.told.items():
            runner.register_message(name, lambda msg, result=result, **_: result.set(msg.data))
        runner.register_message("answer", lambda msg, **_: self._answers.put(msg.data))
        runner.register_message("written", self._written)

    def _written(self, **_: Any) -> None:
        self._unwritten, self._refused = self._unwritten - 1, 0

    def say(self, name: str, data: Any = None) -> None:
        self._runner.send_message(name, data)

    def ask(self, name: str, data: Any = None) -> Any:
        self.say(name, data)
        return self._answers.get()

    def align(self, clock: Clock, within_s: float = 60.0) -> dict[str, float]:
        """Set the clock to the master's, by the quickest of a few round trips. The error is at most half of it."""
        trips = []
        for _ in range(_PINGS):
            sent_at, theirs_s, back_at = time.monotonic(), self.ask("time"), time.monotonic()
            trips.append(((back_at - sent_at) / 2, (sent_at + back_at) / 2 - theirs_s))
        error_s, origin = min(trips)
        offset_s = origin - clock.origin
        if error_s < abs(offset_s) and error_s < within_s:
            clock.origin = origin
        return {"clock_offset_s": round(offset_s, 6), "clock_error_s": round(error_s, 6)}

    def keep_aligned(self, clock: Clock) -> None:
        while True:
            gevent.sleep(60)
            self.align(clock, within_s=0.005)

    def sessions(self) -> list[bytes]:
        lines: list[bytes] = []
        offset = 0
        while part := self.ask("sessions", offset):
            lines += part.splitlines()
            offset += len(part)
        return lines

    def hold(self, call: Call, output_s: list[float]) -> None:
        self._calls.append(call)
        self._chunks.append(pack_chunks(output_s))

    def flush(self, in_flight: int, last: bool = False) -> None:
        """While the master is behind, records wait here."""
        if self._unwritten >= UNWRITTEN_BATCHES and not last:
            self._refused += 1
            return
        batch = {"calls": orjson.dumps(self._calls), "chunks": b"".join(self._chunks), "health": self.health}
        self._calls, self._chunks, self.health, self._unwritten = [], [], [], self._unwritten + 1
        self.say("records", batch | {"in_flight": in_flight})

    def blocked(self, flush_s: float) -> bool:
        return self._refused * flush_s > MASTER_SILENT_S or len(self._calls) > MAX_HELD_CALLS
