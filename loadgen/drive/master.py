"""The Locust master: it starts the workers together, writes all their records, and decides when to stop."""

import locust  # noqa: I001 (first, because it patches the standard library)

import logging
import math
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gevent
import gevent.os
import orjson
from locust.env import Environment

from loadgen import __version__
from loadgen.process import faults
from loadgen.process import pipes
from loadgen.drive.guard import Guard
from loadgen.drive.tally import Tally
from loadgen.protocols.outcome import RESENT
from loadgen.store import folder
from loadgen.store.drive_orders import StopOrder
from loadgen.store.drive_status import LoadProgress, RunPhase
from loadgen.store.stop import StopCause
from loadgen.store.job import Clock, Job

JOIN_S = 60.0
SILENT_S = 10.0  # a worker reports four times a second
PREPARING_SILENT_S = 120.0  # but not while it builds its sessions
HALT_S = 5.0
_LEAD_S = 0.05
_SESSION_BYTES_AT_ONCE = 4 << 20


class Master:
    def __init__(self, runner: Any, order: dict[str, Any]) -> None:
        self._runner, self._order = runner, order
        self._job = Job.from_dict(order["job"])
        self._clock, self._guard, self._tally = Clock(self._job.epoch), Guard(self._job), Tally()
        path = Path(order["folder"])
        self._writer, self._events = folder.CallWriter(path), folder.Appender(path / folder.EVENTS)
        self._heard: dict[str, float] = {}  # by worker, in order of joining
        self._in_flight: dict[str, int] = {}
        self._ready: set[str] = set()
        self._primed: set[str] = set()
        self._done: set[str] = set()
        self._window: tuple[float, float, float] | None = None
        self._stopped: dict[str, Any] | None = None
        self._ran_out, self._disk_full = False, False
        self.crashed = False
        self._calls_written = 0
        for name in ("hello", "time", "sessions", "ready", "primed", "records", "ran_out", "abort", "done"):
            runner.register_message(name, self._hear)

    def _hear(self, msg: Any, **_: Any) -> None:
        if msg.node_id in self._heard:
            self._heard[msg.node_id] = self._clock()
        elif msg.type != "hello":
            return
        try:
            getattr(self, f"_on_{msg.type}")(msg.node_id, msg.data)
        except Exception as error:  # Locust would log it and go on, without the records in that message
            traceback.print_exception(error)
            self.crashed = True
            self.stop(f"the process that writes the records failed with {type(error).__name__}")

    def _tell(self, name: str, data: Any = None) -> None:
        for worker in self._heard:
            self._runner.send_message(name, data, worker)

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

    def stop(self, reason: str, cause: StopCause = StopCause.HARNESS) -> None:
        if not self._stopped:
            self._stopped = {"reason": reason, "at_s": self._clock(), "cause": cause}
            self._tell("halt")
            self._note("stopped", reason=reason, cause=cause, ours=cause == StopCause.HARNESS)

    def _on_hello(self, worker: str, data: Any) -> None:
        version = str(data.get("version") if isinstance(data, dict) else None)[:40]
        refusal = (
            f"The run already has its {self._job.workers} workers." if len(self._heard) >= self._job.workers else ""
        )
        if version != __version__:
            refusal = f"The master is loadgen {__version__} and the worker {version}. Install one version on both."
        if refusal or self._stopped:
            self._runner.send_message("job", {"refused": refusal or "The run has ended."}, worker)
            pipes.say({"note": f"A worker was refused. {refusal}"} if refusal else {})
            return
        self._heard[worker] = self._clock()
        briefing = self._order["briefing"] | {"job": self._order["job"], "index": len(self._heard) - 1}
        self._runner.send_message("job", briefing, worker)

    def _on_time(self, worker: str, _: None) -> None:
        self._runner.send_message("answer", self._clock(), worker)

    def _on_sessions(self, worker: str, offset: int) -> None:
        """A worker asks for a trace's sessions a part at a time."""
        with open(self._order["sessions"], "rb") as file:
            file.seek(offset)
            self._runner.send_message("answer", file.read(_SESSION_BYTES_AT_ONCE) + file.readline(), worker)

    def _on_ready(self, worker: str, details: dict[str, Any]) -> None:
        """The details are the offset of its clock, and the target and proxy that it uses."""
        self._ready.add(worker)
        self._note("worker", worker=list(self._heard).index(worker), **details)
        if len(self._ready) == self._job.workers:
            self._tell("prime")

    def _on_primed(self, worker: str, _: None) -> None:
        self._primed.add(worker)
        if len(self._primed) == self._job.workers and not self._stopped:
            start_s = self._clock() + _LEAD_S
            measure_s = start_s + self._job.warmup_s
            self._window = (start_s, measure_s, measure_s + (self._job.duration_s or math.inf))
            self._heard = dict.fromkeys(self._heard, start_s)
            self._note("window", **dict(zip(("load_s", "start_s", "end_s"), self._window, strict=True)))
            self._tell("go", self._window)

    def _on_records(self, worker: str, batch: dict[str, Any]) -> None:
        self._in_flight[worker], calls = batch["in_flight"], orjson.loads(batch["calls"])
        self._write(self._writer.write, calls, batch["chunks"])
        self._runner.send_message("written", None, worker)
        for reading in batch["health"]:
            self._note("client", worker=list(self._heard).index(worker), **reading)
        for call in calls:
            self._tally.add(call)
            self._calls_written += call["outcome"] != RESENT
            if stop := self._guard.see(call):
                self.stop(stop.reason, stop.cause)

    def _on_ran_out(self, _: str, data: dict[str, float]) -> None:
        if not self._ran_out:
            self._ran_out = True
            self._note("ran_out", **data)

    def _on_abort(self, _: str, data: dict[str, str]) -> None:
        self.stop(data["reason"], StopCause(data["cause"]))

    def _on_done(self, worker: str, _: None) -> None:
        self._done.add(worker)
        self._runner.send_message("bye", None, worker)

    def _obey(self, parent: Iterator[dict[str, Any]]) -> None:
        for order in parent:
            stop = StopOrder.from_json(order)
            self.stop(stop.reason, stop.cause)
        self.stop("the main process was killed")

    def _progress(self) -> dict[str, Any]:
        now_s, phase, left_s = self._clock(), "priming", None
        if self._job.calibration and len(self._ready) < self._job.workers:
            phase = "calibrating"
        if self._order["remote"] and len(self._heard) < self._job.workers:
            phase = f"{len(self._heard)} of {self._job.workers} workers"
        if self._window:
            _, measure_s, end_s = self._window
            phase = "warm-up" if now_s < measure_s and self._job.warmup_s else "measuring"
            phase, left_s = phase if now_s < end_s else "draining", max(0.0, end_s - now_s)
        in_flight = sum(self._in_flight.values())
        kind = RunPhase.JOINING if phase.endswith("workers") else RunPhase(phase)
        typed = LoadProgress(kind, left_s, in_flight, len(self._heard), self._job.workers, self._tally.totals())
        return {"phase": phase, "left_s": left_s, "in_flight": in_flight, **self._tally.state(), "typed": typed}

    def _waiting_for(self) -> int:
        """How many workers may still send records. One that has fallen silent is given up."""
        now_s, silent_s = self._clock(), SILENT_S if self._window else PREPARING_SILENT_S
        lost = {worker for worker, at_s in self._heard.items() if now_s > at_s + silent_s} - self._done
        if lost:
            self.stop("a worker was lost")
        return (len(self._heard) if self._stopped else self._job.workers) - len(self._done | lost)

    def run(self, parent: Iterator[dict[str, Any]]) -> None:
        obeying = gevent.spawn(self._obey, parent)
        joined_by_s, said = self._clock() + JOIN_S * (10 if self._order["remote"] else 1), 0.0
        while self._waiting_for() and not (self._stopped and self._clock() > self._stopped["at_s"] + HALT_S):
            gevent.sleep(0.1)
            if len(self._heard) < self._job.workers and self._clock() > joined_by_s:
                self.stop("a worker did not start")
            if time.monotonic() > said + 0.5:
                said = time.monotonic()
                pipes.say({"progress": self._progress()})
                self._runner.stats.reset_all()  # Locust's own, which grow by the second
        obeying.kill()
        self._note("finished", calls=self._calls_written)
        pipes.say({"finished": self._stopped})
        gevent.sleep(0.05)  # for the last "bye" to leave


def main() -> None:
    logging.disable(logging.WARNING)
    gevent.os.make_nonblocking(0)
    parent = pipes.orders(gevent.os.nb_read)
    if order := next(parent, None):
        runner = Environment(events=locust.events).create_master_runner(*order["listen"])
        master = Master(runner, order)
        pipes.say({"port": runner.server.port})
        master.run(parent)
        sys.exit(faults.FAULT_STATUS if master.crashed else 0)


if __name__ == "__main__":
    main()
