"""The Locust master: it starts the workers together, writes all their records, and decides when to stop."""

import locust  # noqa: I001 (first, because it patches the standard library)

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gevent
import gevent.os
import orjson
from locust.env import Environment

from loadgen import pipes
from loadgen.drive.guard import Guard
from loadgen.protocols.outcome import CANCELLED, OK, RESENT
from loadgen.store import folder
from loadgen.store.job import Clock, Job

JOIN_S = 60.0
SILENT_S = 30.0  # a worker reports four times a second
HALT_S = 5.0
_LEAD_S = 0.05


class Master:
    def __init__(self, runner: Any, order: dict[str, Any]) -> None:
        self._runner, self._order = runner, order
        self._job = Job.from_dict(order["job"])
        self._clock, self._guard = Clock(self._job.epoch), Guard(self._job)
        path = Path(order["folder"])
        self._writer, self._events = folder.CallWriter(path), folder.Appender(path / folder.EVENTS)
        self._heard: dict[str, float] = {}  # by worker, in order of joining
        self._in_flight: dict[str, int] = {}
        self._ready: set[str] = set()
        self._primed: set[str] = set()
        self._done: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._window: tuple[float, float, float] | None = None
        self._stopped: dict[str, Any] | None = None
        self._ran_out, self._disk_full = False, False
        for name in ("hello", "ready", "primed", "records", "ran_out", "abort", "done"):
            handle = getattr(self, f"_on_{name}")
            runner.register_message(name, lambda msg, handle=handle, **_: handle(msg.node_id, msg.data))

    def _note(self, event: str, **details: Any) -> None:
        self._write(self._events.lines, [{"event": event, "at_s": self._clock()} | details])

    def _write(self, write: Any, *data: Any) -> None:
        """After one failure nothing more is written, so that at most the last line of a file is cut."""
        try:
            if not self._disk_full:
                write(*data)
        except OSError as error:
            self._disk_full = True
            self.stop(f"the run folder could not be written: {error.strerror}")

    def stop(self, reason: str) -> None:
        if not self._stopped:
            self._stopped = {"reason": reason, "at_s": self._clock()}
            self._runner.send_message("halt")
            self._note("stopped", reason=reason)

    def _on_hello(self, worker: str, _: None) -> None:
        self._heard[worker] = self._clock()
        job = {"job": self._order["job"], "index": len(self._heard) - 1}
        self._runner.send_message("halt" if self._stopped else "job", job, worker)

    def _on_ready(self, worker: str, _: None) -> None:
        self._ready.add(worker)
        if len(self._ready) == self._job.workers:
            self._runner.send_message("prime")

    def _on_primed(self, worker: str, _: None) -> None:
        self._primed.add(worker)
        if len(self._primed) == self._job.workers and not self._stopped:
            start_s = self._clock() + _LEAD_S
            measure_s = start_s + self._job.warmup_s
            self._window = (start_s, measure_s, measure_s + (self._job.duration_s or math.inf))
            self._note("window", **dict(zip(("load_s", "start_s", "end_s"), self._window, strict=True)))
            self._runner.send_message("go", self._window)

    def _on_records(self, worker: str, batch: dict[str, Any]) -> None:
        self._heard[worker], self._in_flight[worker] = self._clock(), batch["in_flight"]
        calls = orjson.loads(batch["calls"])
        self._write(self._writer.write, calls, batch["chunks"])
        if batch["health"]:
            self._note("client", worker=list(self._heard).index(worker), **batch["health"])
        for call in calls:
            self._counts["ok" if call["outcome"] == OK else "failed"] += call["outcome"] not in (CANCELLED, RESENT)
            self._counts["output_tokens"] += call["output_tokens"] or 0
            if call["cached_tokens"] is not None and call["phase"] in ("warmup", "measure"):
                self._counts.update(prompt_tokens=call["prompt_tokens"] or 0, cached_tokens=call["cached_tokens"])
            if reason := self._guard.see(call):
                self.stop(reason)

    def _on_ran_out(self, _: str, data: dict[str, float]) -> None:
        if not self._ran_out:
            self._ran_out = True
            self._note("ran_out", **data)

    def _on_abort(self, _: str, data: dict[str, str]) -> None:
        self.stop(data["reason"])

    def _on_done(self, worker: str, _: None) -> None:
        self._done.add(worker)
        self._runner.send_message("bye", None, worker)

    def _obey(self, parent: Iterator[dict[str, Any]]) -> None:
        for order in parent:
            self.stop(order["stop"])
        self.stop("the main process was killed")

    def _progress(self) -> dict[str, Any]:
        now_s, phase, left_s = self._clock(), "priming", None
        if self._job.calibration and len(self._ready) < self._job.workers:
            phase = "calibrating"
        if self._window:
            _, measure_s, end_s = self._window
            phase = "warm-up" if now_s < measure_s and self._job.warmup_s else "measuring"
            phase, left_s = phase if now_s < end_s else "draining", max(0.0, end_s - now_s)
        return {"phase": phase, "left_s": left_s, "in_flight": sum(self._in_flight.values()), **self._counts}

    def run(self, parent: Iterator[dict[str, Any]]) -> None:
        gevent.spawn(self._obey, parent)
        began_s, said = self._clock(), 0.0
        while len(self._done) < self._job.workers:
            gevent.sleep(0.1)
            now_s = self._clock()
            if self._stopped and now_s > self._stopped["at_s"] + HALT_S:
                break
            if len(self._heard) < self._job.workers and now_s > began_s + JOIN_S:
                self.stop("a worker did not start")
            if self._window and any(now_s > at_s + SILENT_S for w, at_s in self._heard.items() if w not in self._done):
                self.stop("a worker was lost")
            if time.monotonic() > said + 0.5:
                said = time.monotonic()
                pipes.say({"progress": self._progress()})
        self._note("finished")
        pipes.say({"finished": self._stopped})
        gevent.sleep(0.05)  # for the last "bye" to leave


def main() -> None:
    logging.disable(logging.WARNING)
    gevent.os.make_nonblocking(0)
    runner = Environment(events=locust.events).create_master_runner("127.0.0.1", 0)
    parent = pipes.orders(gevent.os.nb_read)
    pipes.say({"port": runner.server.port})
    if order := next(parent, None):
        master = Master(runner, order)
        pipes.say({"listening": True})
        master.run(parent)


if __name__ == "__main__":
    main()
