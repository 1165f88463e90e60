"""A Locust worker: it primes its share of the sessions, plays them, and sends every record to the master."""

import locust  # noqa: I001 (first, because it patches the standard library)

import gc
import logging
import math
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import gevent
import gevent.os
import orjson
from gevent.event import AsyncResult, Event
from gevent.pool import Pool
from locust.env import Environment

from loadgen import pipes
from loadgen.drive.calibration import calibrate
from loadgen.drive.health import Health
from loadgen.drive.seats import Seat, arrivals, opening_seats
from loadgen.drive.stage import Stage
from loadgen.drive.user import AgentUser
from loadgen.drive.wire import gather_reads
from loadgen.endpoint import Endpoint
from loadgen.protocols.reply import Reply
from loadgen.store.call import Call
from loadgen.store.folder import pack_chunks
from loadgen.store.job import Job

FLUSH_S = 0.25
_STRAGGLER = 10  # times the slowest priming call that did finish
PRIMING_CALLS = 4  # at once, over all workers: the target may have real users


class Worker:
    def __init__(self, endpoint: Endpoint, master_port: int) -> None:
        self._endpoint = endpoint
        self._environment = Environment(user_classes=[AgentUser], events=locust.events)
        self._runner = self._environment.create_worker_runner("127.0.0.1", master_port)
        self._told = {name: AsyncResult() for name in ("job", "prime", "go", "bye")}
        self._halted, self._health = Event(), Health()
        self._calls: list[Call] = []
        self._chunks: list[bytes] = []
        self._stage: Stage | None = None
        self._preparing = Pool()
        for name, result in self._told.items():
            self._runner.register_message(name, lambda msg, result=result, **_: result.set(msg.data))
        self._runner.register_message("halt", lambda **_: self._halted.set())
        locust.events.user_error.add_listener(lambda exception, **_: self._crashed(exception))

    def run(self, parent: Iterator[dict[str, Any]]) -> None:
        gevent.spawn(list, parent).link(lambda _: self._halted.set())
        self._runner.send_message("hello")
        work, reporter = gevent.spawn(self._work), gevent.spawn(self._report)
        work.link_exception(lambda failed: self._crashed(failed.exception))
        work.link_value(lambda _: self._halted.set())
        self._halted.wait()
        work.kill()
        if self._stage:
            self._stage.end_s = -math.inf
            for group in (self._preparing, self._runner.user_greenlets, self._stage.subagents):
                group.kill()
        reporter.kill()
        self._flush()
        self._runner.send_message("done")
        self._told["bye"].wait(3)

    def _halt(self, reason: str) -> None:
        self._runner.send_message("abort", {"reason": reason})
        self._halted.set()

    def _crashed(self, error: BaseException) -> None:
        traceback.print_exception(error)
        self._halt(f"a worker failed with {type(error).__name__}: {error}")

    def _record(self, call: Call, reply: Reply) -> None:
        self._calls.append(call)
        self._chunks.append(pack_chunks(reply.output_s))
        self._environment.events.request.fire(
            request_type="POST",
            name=call.workload,
            response_time=call.duration_s * 1000,
            response_length=call.output_tokens or 0,
            exception=call.error and call.outcome,
        )

    def _flush(self, health: dict[str, Any] | None = None) -> None:
        batch = {"calls": orjson.dumps(self._calls), "chunks": b"".join(self._chunks), "health": health}
        self._calls, self._chunks = [], []
        self._runner.send_message("records", batch | {"in_flight": self._stage.caller.in_flight if self._stage else 0})

    def _report(self) -> None:
        while True:
            for beat in range(4):
                gevent.sleep(FLUSH_S)
                self._flush(self._health.read() if beat == 3 else None)

    def _prime(self, seats: list[Seat], job: Job) -> None:
        """Longest idle first, so that the cache ends in the order that it would have reached by itself."""
        primers = [primer for seat in seats if seat.joined for primer in seat.joined.primers()]
        self._preparing, took_s = Pool(max(1, PRIMING_CALLS // job.workers)), [0.0]

        def timed(prime: Callable[[], None]) -> None:
            began = time.monotonic()
            prime()
            took_s.append(time.monotonic() - began)

        for _, prime in sorted(primers, key=lambda primer: -primer[0]):
            self._preparing.spawn(timed, prime).link_exception(lambda failed: self._crashed(failed.exception))
        last_sent = time.monotonic()
        while not self._preparing.join(timeout=0.1):  # a straggler's session starts cold, rather than hold up the rest
            if took_s[1:] and time.monotonic() > last_sent + max(job.drain_s, 1, _STRAGGLER * max(took_s)):
                self._preparing.kill()

    def _seat(self, seat: Seat) -> None:
        AgentUser.seats.append(seat)
        self._runner.spawn_users({AgentUser.__name__: 1})

    def _work(self) -> None:
        told = self._told["job"].get()
        job, index = Job.from_dict(told["job"]), told["index"]
        stage = self._stage = AgentUser.stage = Stage(job, self._endpoint, self._record, self._halt)
        AgentUser.ran_out = lambda: self._runner.send_message("ran_out", {"at_s": stage.clock()})
        seats = opening_seats(stage, index)
        if index == 0:
            calibrate(stage, self._preparing)
        self._runner.send_message("ready")
        self._told["prime"].get()
        self._prime(seats, job)
        gc.collect()
        gc.freeze()
        gc.set_threshold(20_000)
        self._runner.send_message("primed")
        stage.start_s, stage.measure_s, stage.end_s = self._told["go"].get()
        gevent.spawn(self._health.watch)
        gather_reads(lambda: stage.caller.in_flight)
        for seat in seats:
            self._seat(seat)
        with gevent.Timeout(None if stage.end_s == math.inf else stage.end_s - stage.clock(), False):
            for seat in arrivals(stage, index):
                stage.wait_until(stage.start_s + seat.start_s)
                self._seat(seat)
            if job.rate:
                AgentUser.ran_out()
            self._runner.user_greenlets.join()
        while stage.caller.in_flight and stage.clock() < stage.end_s + job.drain_s:
            gevent.sleep(0.02)


def main() -> None:
    logging.disable(logging.WARNING)  # Locust's advice is about its own statistics, which we do not use
    gevent.os.make_nonblocking(0)
    parent = pipes.orders(gevent.os.nb_read)
    if order := next(parent, None):
        Worker(Endpoint(**order["endpoint"]), order["master_port"]).run(parent)


if __name__ == "__main__":
    main()
