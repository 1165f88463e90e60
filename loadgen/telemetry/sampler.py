"""The sampler process: a thread for each source, so that one that hangs delays no other."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from loadgen.net.endpoint import Endpoint
from loadgen.net.redact import scrub
from loadgen.process import pipes
from loadgen.store.folder import SAMPLES, Appender
from loadgen.store.job import Clock
from loadgen.telemetry import prometheus
from loadgen.telemetry.reading import Reading, Unavailable

EDGE_WAIT_S = 2.0  # for the first and the last sample


def _reader(source: dict[str, Any]) -> Callable[[], list[Reading]]:
    if source.get("endpoint"):
        return partial(prometheus.scrape, Endpoint(**source["endpoint"]), source["only"])
    from loadgen.telemetry.nvml import LocalGpus

    return LocalGpus(source["indexes"]).read


class Watcher(threading.Thread):
    """Samples one source until told to stop, and then once more."""

    def __init__(
        self, source: dict[str, Any], clock: Clock, interval_s: float, write: Callable[[list[Any]], None]
    ) -> None:
        super().__init__(name=source["name"], daemon=True)
        self.sampled, self.stop = threading.Event(), threading.Event()
        self._read, self._clock, self._interval_s, self._write = _reader(source), clock, interval_s, write
        self._secrets = (source.get("endpoint") or {}).get("secrets", [])
        self._told: dict[tuple[str, str], dict[str, Any]] = {}

    def _sample(self) -> list[dict[str, Any]]:
        began_s = self._clock()
        try:
            readings = self._read()
        except Unavailable as error:
            return [{"at_s": round(began_s, 4), "source": self.name, "error": scrub(str(error), self._secrets)}]
        at_s, lines = round((began_s + self._clock()) / 2, 4), []
        for reading in readings:
            line = {"at_s": at_s, "source": self.name, "kind": reading.kind, "unit": reading.unit}
            constant = {"info": reading.info.stored_form(), "refused": reading.refused}
            changed = self._told.get((reading.kind, reading.unit)) != constant
            self._told[reading.kind, reading.unit] = constant
            lines.append(line | {"values": reading.values} | (constant if changed else {}))
        return lines

    def run(self) -> None:
        last = False
        while True:
            self._write(self._sample())
            self.sampled.set()
            if last:
                return
            last = self.stop.wait(self._interval_s - self._clock() % self._interval_s)


def main() -> None:
    parent = pipes.orders()
    if not (order := next(parent, None)):
        return
    file, lock, clock = Appender(Path(order["folder"]) / SAMPLES), threading.Lock(), Clock(order["epoch"])

    def write(lines: list[Any]) -> None:
        with lock, suppress(OSError):  # on a full disk, the master stops the run and says why
            file.lines(lines)

    watchers = [Watcher(source, clock, order["interval_s"], write) for source in order["sources"]]
    for watcher in watchers:
        watcher.start()
    deadline = time.monotonic() + EDGE_WAIT_S
    for watcher in watchers:
        watcher.sampled.wait(deadline - time.monotonic())
    pipes.say({"sampling": True})
    list(parent)
    for watcher in watchers:
        watcher.stop.set()
    deadline = time.monotonic() + EDGE_WAIT_S
    for watcher in watchers:
        watcher.join(deadline - time.monotonic())
    lock.acquire()  # no line is cut by our exit


if __name__ == "__main__":
    main()
