"""A worker's records on their way to the master. While the master is behind, they wait here."""

from collections.abc import Callable

import orjson

from loadgen.drive.messages import Records
from loadgen.process.lag import LagReading
from loadgen.store.call import Call
from loadgen.store.folder import pack_chunks

FLUSH_S = 0.25
MASTER_SILENT_S = 30.0  # then the worker gives up
MAX_UNWRITTEN_BATCHES = 8  # that are sent, and not yet on the master's disk
MAX_HELD_CALLS = 100_000


class Outbox:
    def __init__(self, send: Callable[[Records], None]) -> None:
        self._send = send
        self._calls: list[Call] = []
        self._chunks: list[bytes] = []
        self._health: list[LagReading] = []
        self._unwritten_batches = 0
        self._skipped_flushes = 0  # in a row

    def add_call(self, call: Call, chunk_times_s: list[float]) -> None:
        self._calls.append(call)
        self._chunks.append(pack_chunks(chunk_times_s))

    def add_health(self, reading: LagReading) -> None:
        self._health.append(reading)

    def flush(self, in_flight: int) -> None:
        """To be called every FLUSH_S."""
        if self._unwritten_batches >= MAX_UNWRITTEN_BATCHES:
            self._skipped_flushes += 1
        else:
            self.send_all(in_flight)

    def send_all(self, in_flight: int) -> None:
        """However far behind the master is."""
        batch = Records(orjson.dumps(self._calls), b"".join(self._chunks), self._health, in_flight)
        self._calls = []
        self._chunks = []
        self._health = []
        self._unwritten_batches += 1
        self._send(batch)

    def note_written(self) -> None:
        self._unwritten_batches -= 1
        self._skipped_flushes = 0

    @property
    def is_stuck(self) -> bool:
        return self._skipped_flushes * FLUSH_S > MASTER_SILENT_S or len(self._calls) > MAX_HELD_CALLS
