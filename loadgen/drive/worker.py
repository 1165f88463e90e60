"""A Locust worker: it primes its share of the sessions, plays them, and sends every record to the master."""

import locust  # noqa: I001 (first, because it patches the standard library)

import gc
import logging
import math
import os
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import gevent
import gevent.os
from gevent.pool import Pool
from locust.env import Environment

from loadgen import __version__
from loadgen.process import faults
from loadgen.config import files
from loadgen.process import pipes
from loadgen.drive.calibration import calibrate
from loadgen.drive.channel import MASTER_SILENT_S, Channel
from loadgen.drive.destination import Refusal, choose_endpoint
from loadgen.drive.health import Health
from loadgen.drive.assignments import Assignment
from loadgen.drive.assignments import arrivals
from loadgen.drive.assignments import opening_seats
from loadgen.drive.context import WorkerContext
from loadgen.drive.user import AgentUser, report_to_locust
from loadgen.drive.watched import WatchedGroup, watched
from loadgen.drive.wire import gather_reads
from loadgen.protocols.reply import Reply
from loadgen.net.redact import public_url
from loadgen.store.call import Call
from loadgen.store.job import Job
from loadgen.store.stop import StopCause
from loadgen.traces.packing import Packed
from loadgen.traces.source import restore
from loadgen.workload.workload import Workload

FLUSH_S = 0.25
_STRAGGLER = 10  # times the slowest priming call that did finish
PRIMING_CALLS = 4  # at once, over all workers: the target may have real users


class Worker:
    """`order` comes by pipe from the command on this host, and is the only source of keys."""

    def __init__(self, order: dict[str, Any]) -> None:
        self._order = order
        self._environment = Environment(user_classes=[AgentUser], events=locust.events)
        self._runner = self._environment.create_worker_runner(*order["master"])
        self._channel, self._health = Channel(self._runner), Health()
        self._halted, self._ending = self._channel.told["halt"], dict[str, str]()
        self._stage: WorkerContext | None = None
        self._preparing = Pool()
        self.crashed = False
        locust.events.user_error.add_listener(lambda exception, **_: self._crashed(exception))

    def run(self, parent: Iterator[dict[str, Any]]) -> None:
        orphaned = "the main process was killed" if self._order.get("whole") else "a worker was stopped"
        gevent.spawn(list, parent).link(lambda _: None if self._halted.ready() else self._halt(orphaned))
        self._channel.say("hello", {"version": __version__})
        work = self._spawn(self._work)
        reporter = self._spawn(self._report)
        work.link_value(lambda _: self._halted.set())
        self._halted.wait()
        work.kill()
        if self._stage:
            self._stage.end_s = -math.inf
            for group in (self._preparing, self._runner.user_greenlets, self._stage.subagents):
                group.kill()
        reporter.kill()
        self._channel.flush(0, last=True)
        self._channel.say("done")
        self._channel.told["bye"].wait(0.5 if self._ending else MASTER_SILENT_S)  # records may still be on their way
        pipes.say({"ended": self._ending})

    def _halt(self, reason: str, cause: StopCause = StopCause.HARNESS) -> None:
        self._channel.say("abort", {"reason": reason, "cause": cause.value})
        self._ending.setdefault("stopped", reason)
        self._halted.set()

    def _spawn(self, task: Callable[..., None], *args: Any) -> gevent.Greenlet:
        return watched(gevent.spawn(task, *args), self._crashed)

    def _crashed(self, error: BaseException) -> None:
        self.crashed = True
        traceback.print_exception(error)
        self._halt(f"a worker failed with {type(error).__name__}: {error}")

    def _record(self, call: Call, reply: Reply) -> None:
        self._channel.hold(call, reply.output_s)
        report_to_locust(self._environment, call)

    def _report(self) -> None:
        self._channel.told["job"].wait()
        while not self._channel.blocked(FLUSH_S):
            for _ in range(4):
                gevent.sleep(FLUSH_S)
                self._channel.flush(self._stage.caller.in_flight if self._stage else 0)
            self._channel.health.append(self._health.read())
        self._halt("a worker could not hand its records to the master")

    def _prime(self, seats: list[Assignment], job: Job) -> None:
        """Longest idle first, so that the cache ends in the order that it would have reached by itself."""
        primers = [primer for seat in seats if seat.joined for primer in seat.joined.primers()]
        self._preparing, took_s = Pool(max(1, PRIMING_CALLS // job.workers)), [0.0]

        def timed(prime: Callable[[], None]) -> None:
            began = time.monotonic()
            prime()
            took_s.append(time.monotonic() - began)

        for _, prime in sorted(primers, key=lambda primer: -primer[0]):
            watched(self._preparing.spawn(timed, prime), self._crashed)
        last_sent = time.monotonic()
        while not self._preparing.join(timeout=0.1):  # a straggler's session starts cold, rather than hold up the rest
            if took_s[1:] and time.monotonic() > last_sent + max(job.drain_s, 1, _STRAGGLER * max(took_s)):
                self._preparing.kill()

    def _seat(self, seat: Assignment) -> None:
        AgentUser.seats.append(seat)
        AgentUser(self._environment).start(self._runner.user_greenlets)  # spawn_users would count all users each time

    def _set_stage(self, told: dict[str, Any]) -> WorkerContext | None:
        job = Job.from_dict(told["job"])
        endpoint = choose_endpoint(self._order, told)
        if isinstance(endpoint, Refusal):
            self._ending["refused"] = endpoint.advice
            self._halt(f"a worker has no {endpoint.lacks}")
            return None
        job = replace(job, dialect=replace(job.dialect, fields=job.dialect.fields | self._order.get("extra_body", {})))
        files.provided.update(told["files"])
        name = job.workload["name"]
        workload = Workload(name, recorded=Packed(self._channel.sessions())) if "trace" in job.workload else None
        out_of_tokens = partial(self._halt, cause=StopCause.TOKEN_BUDGET)
        return WorkerContext(job, endpoint, self._record, out_of_tokens, workload or restore(job.workload))

    def _work(self) -> None:
        channel = self._channel
        if "refused" in (told := channel.told["job"].get()):
            self._ending = told
            return
        if not (stage := self._set_stage(told)):
            return
        self._stage = AgentUser.stage = stage
        stage.subagents = WatchedGroup(self._crashed)
        AgentUser.ran_out = lambda: channel.say("ran_out", {"at_s": stage.clock()})
        clock, seats = channel.align(stage.clock), opening_seats(stage, told["index"])
        if told["index"] == 0:
            calibrate(stage, self._preparing)
        endpoint = stage.caller.endpoint
        channel.say("ready", clock | {"target": endpoint.url, "proxy": endpoint.proxy and public_url(endpoint.proxy)})
        channel.told["prime"].get()
        self._prime(seats, stage.job)
        gc.freeze()
        gc.set_threshold(20_000)
        channel.say("primed")
        stage.start_s, stage.measure_s, stage.end_s = channel.told["go"].get()
        self._spawn(self._health.watch)
        self._spawn(channel.keep_aligned, stage.clock)
        gather_reads(lambda: stage.caller.in_flight, lambda: stage.caller.token_gap_s)
        self._play(stage, seats, told["index"])

    def _play(self, stage: WorkerContext, seats: list[Assignment], index: int) -> None:
        seats.reverse()
        while seats:
            self._seat(seats.pop())
        with gevent.Timeout(None if stage.end_s == math.inf else stage.end_s - stage.clock(), False):
            for seat in arrivals(stage, index):
                stage.wait_until(stage.start_s + seat.start_s)
                self._seat(seat)
            if stage.job.rate:
                AgentUser.ran_out()
            self._runner.user_greenlets.join()
        while (stage.caller.in_flight or stage.backing_off) and stage.clock() < stage.end_s + stage.job.drain_s:
            gevent.sleep(0.02)


def _serve(order: dict[str, Any], parent: Iterator[dict[str, Any]]) -> int:
    """The exit status."""
    try:
        worker = Worker(order)
    except ConnectionError:  # Locust gave up on the master, which the command reports
        return 0
    worker.run(parent)
    return faults.FAULT_STATUS if worker.crashed else 0


def main() -> None:
    logging.disable(logging.WARNING)  # Locust's advice is about its own statistics, which we do not use
    gevent.os.make_nonblocking(0)
    parent = pipes.orders(gevent.os.nb_read)
    order = next(parent, None)
    os._exit(_serve(order, parent) if order else 0)  # a channel to a master that is gone would wait for ever to close


if __name__ == "__main__":
    main()
