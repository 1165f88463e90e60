"""A Locust worker: it primes its share of the sessions, runs them, and sends every record to the master."""

import locust  # noqa: I001 (first, because it patches the standard library)

import gc
import logging
import math
import os
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import gevent
import gevent.os
from gevent.event import Event
from gevent.pool import Pool
from locust.env import Environment

from loadgen import __version__
from loadgen.config import files
from loadgen.drive import messages
from loadgen.sessions.assignments import Assignment, arriving_users, initial_users
from loadgen.sessions.cost_rounds import CostRounds
from loadgen.drive.calibration import Calibration
from loadgen.drive.measuring import Measurement
from loadgen.drive.channel import Awaited, Channel
from loadgen.drive.context import WorkerContext
from loadgen.drive.destination import Refusal, choose_endpoint
from loadgen.drive.locust_stats import report_call
from loadgen.drive.outbox import FLUSH_S, MASTER_SILENT_S, Outbox
from loadgen.drive.polling import batch_reads
from loadgen.drive.priming import prime, priming_pool
from loadgen.drive.user import AgentUser
from loadgen.drive.watched import watched
from loadgen.errors import ExitStatus
from loadgen.net.endpoint import Endpoint
from loadgen.net.redact import public_url
from loadgen.process import pipes
from loadgen.process.lag import Lag
from loadgen.protocols.reply import Reply
from loadgen.store.call import Call
from loadgen.store.drive_orders import WorkerOrder
from loadgen.store.drive_status import WorkerEnding
from loadgen.store.job_workload import JobWorkload
from loadgen.store.stop import Stop, StopCause
from loadgen.traces.packing import Packed
from loadgen.workload.library import parse_profile
from loadgen.workload.workload import Workload

_FLUSHES_PER_HEALTH_READING = 4
_GC_THRESHOLD = 20_000  # allocations between collections: Python's 700 would pause the loop far more often
_HASTY_BYE_S = 0.5


class Worker:
    def __init__(self, order: WorkerOrder) -> None:
        """Connects to the master."""
        self.crashed = False
        self._order = order
        self._environment = Environment(user_classes=[AgentUser], events=locust.events)
        self._runner = self._environment.create_worker_runner(*order.master)
        self._channel = Channel(self._runner)
        self._outbox = Outbox(self._channel.say)
        self._lag = Lag()
        self._context: WorkerContext | None = None
        self._calls_before_load = Pool()  # of calibration, and then of priming
        self._ending = WorkerEnding()
        self._will_rejoin = False
        self._halted = Event()

        self._admission: Awaited[Any] = self._channel.expect(messages.Welcome, messages.Refused, messages.Dismissed)
        self._start_priming = self._channel.expect(messages.StartPriming)
        self._start_load = self._channel.expect(messages.StartLoad)
        self._bye = self._channel.expect(messages.Bye)
        self._channel.on(messages.Written, self._outbox.note_written)
        self._channel.on(messages.Halt, self._halted.set)
        events: Any = locust.events  # its hooks have no types
        events.user_error.add_listener(lambda exception, **_: self._on_crash(exception))

    def run(self, command_pipe: Iterator[object]) -> WorkerEnding:
        self._spawn(partial(self._stop_if_orphaned, command_pipe))
        self._channel.say(messages.Hello(__version__))
        work = self._spawn(self._work)
        reporting = self._spawn(self._keep_reporting)
        work.link_value(lambda _: self._halted.set())
        self._halted.wait()
        work.kill()
        self._cancel_calls()
        reporting.kill()
        self._outbox.send_all(in_flight=0)
        self._channel.say(messages.Done())
        went_well = self._context and self._ending == WorkerEnding()
        self._bye.wait(MASTER_SILENT_S if went_well else _HASTY_BYE_S)  # records may still be on their way
        while self._will_rejoin and not self._bye.has_arrived and self._channel.master_answers(MASTER_SILENT_S):
            self._bye.wait(MASTER_SILENT_S)  # in a series it comes only when every worker is done
        return replace(self._ending, more_runs=True) if self._will_rejoin else self._ending

    # The steps of a run

    def _work(self) -> None:
        welcome: messages.Welcome | messages.Refused | messages.Dismissed = self._admission.get()
        if isinstance(welcome, messages.Dismissed):
            return
        if isinstance(welcome, messages.Refused):
            self._ending = WorkerEnding(refused=welcome.reason)
            return
        endpoint = choose_endpoint(self._order, welcome.briefing)
        if isinstance(endpoint, Refusal):
            self._ending = replace(self._ending, refused=endpoint.advice)
            self._fail(f"a worker has no {endpoint.lacks}")
            return
        self._will_rejoin = welcome.briefing.series is not None
        context = self._build_context(welcome, endpoint)
        self._context = context
        users = self._get_ready(context, welcome.worker)
        self._start_priming.get()
        self._prime(context, users)
        self._await_start(context)
        self._run_load(context, users, welcome.worker)
        self._drain(context)

    def _build_context(self, welcome: messages.Welcome, endpoint: Endpoint) -> WorkerContext:
        files.provided.update(welcome.briefing.files)
        job = welcome.job
        dialect_with_secrets = replace(job.dialect, fields=job.dialect.fields | self._order.extra_body)
        return WorkerContext(
            replace(job, dialect=dialect_with_secrets),
            endpoint,
            self._load_workload(job.workload),
            on_call_ended=self._record,
            on_stop=self._stop_run,
            on_crash=self._on_crash,
        )

    def _load_workload(self, workload: JobWorkload) -> Workload:
        if workload.profile is None:
            return Workload(workload.name, recorded=Packed(self._channel.fetch_sessions()))
        return Workload(workload.name, parse_profile(workload.profile, workload.name))

    def _get_ready(self, context: WorkerContext, worker: int) -> list[Assignment]:
        """Gives the users who are there from the start."""
        clock = self._channel.align(context.clock)
        users = initial_users(context, worker)
        if worker == 0 and context.job.calibration:
            kind = Measurement if context.job.calibration.longest_prompt_tokens else Calibration
            kind(context, context.job.calibration, self._calls_before_load).run()
        if worker == 0 and context.job.cost_rounds:
            CostRounds(context, context.job.cost_rounds).run()
        endpoint = context.endpoint
        proxy = public_url(endpoint.proxy) if endpoint.proxy else None
        self._channel.say(messages.Ready(round(clock.offset_s, 6), round(clock.error_s, 6), endpoint.url, proxy))
        return users

    def _prime(self, context: WorkerContext, users: list[Assignment]) -> None:
        calls = [call for user in users for call in user.priming_calls()]
        self._calls_before_load = priming_pool(context.job.workers)
        prime(calls, self._calls_before_load, context.job.drain_s, self._on_crash)

    def _await_start(self, context: WorkerContext) -> None:
        gc.freeze()  # what has been built so far is never scanned again
        gc.set_threshold(_GC_THRESHOLD)
        self._channel.say(messages.Primed())
        schedule = self._start_load.get()
        context.load_start_s = schedule.load_start_s
        context.window_start_s = schedule.window_start_s
        context.window_end_s = schedule.window_end_s

    def _run_load(self, context: WorkerContext, users: list[Assignment], worker: int) -> None:
        """Until the window closes, or the sessions run out."""
        self._spawn(self._watch_lag)
        self._spawn(partial(self._channel.keep_aligned, context.clock))
        batch_reads(lambda: context.caller.in_flight, lambda: context.caller.token_gap_s)
        for user in users:
            self._start_user(context, user)
        users.clear()  # so that each is freed when it ends
        left_s = None if context.window_end_s == math.inf else context.window_end_s - context.clock()
        with gevent.Timeout(left_s, False):
            for user in arriving_users(context, worker):
                context.wait_until(context.load_start_s + user.start_s)
                self._start_user(context, user)
            if context.job.rate:
                self._say_out_of_sessions(context)
            self._runner.user_greenlets.join()

    def _start_user(self, context: WorkerContext, assignment: Assignment) -> None:
        user = AgentUser(self._environment, context, assignment, partial(self._say_out_of_sessions, context))
        user.start(self._runner.user_greenlets)  # Locust's spawn_users would count all users each time

    def _say_out_of_sessions(self, context: WorkerContext) -> None:
        self._channel.say(messages.OutOfSessions(context.clock()))

    def _drain(self, context: WorkerContext) -> None:
        deadline_s = context.window_end_s + context.job.drain_s
        while (context.caller.in_flight or context.awaiting_retry) and context.clock() < deadline_s:
            gevent.sleep(0.02)

    def _cancel_calls(self) -> None:
        """Each leaves its record as it is killed."""
        if self._context:
            self._context.close_window()
            self._calls_before_load.kill()
            self._runner.user_greenlets.kill()
            self._context.subagents.kill()

    # Beside those steps

    def _record(self, call: Call, reply: Reply) -> None:
        self._outbox.add_call(call, reply.output_s)
        report_call(self._environment, call)

    def _keep_reporting(self) -> None:
        self._admission.wait()
        while not self._outbox.is_stuck:
            for _ in range(_FLUSHES_PER_HEALTH_READING):
                gevent.sleep(FLUSH_S)
                self._outbox.flush(self._context.caller.in_flight if self._context else 0)
            self._outbox.add_health(self._lag.take_reading())
        self._fail("a worker could not hand its records to the master")

    def _watch_lag(self) -> None:
        while True:
            gevent.sleep(self._lag.tick())
            self._lag.woke()

    def _stop_if_orphaned(self, command_pipe: Iterator[object]) -> None:
        list(command_pipe)  # until it closes
        if not self._halted.is_set():
            self._fail("the main process was killed" if self._order.started_by_run else "a worker was stopped")

    # Stopping early

    def _spawn(self, task: Callable[[], None]) -> gevent.Greenlet:
        return watched(gevent.spawn(task), self._on_crash)

    def _on_crash(self, error: BaseException) -> None:
        self.crashed = True
        traceback.print_exception(error)
        self._fail(f"a worker failed with {type(error).__name__}: {error}")

    def _fail(self, reason: str) -> None:
        self._stop_run(Stop(StopCause.HARNESS, reason))

    def _stop_run(self, stop: Stop) -> None:
        self._channel.say(messages.Abort(stop))
        if stop.cause.is_ours:
            self._will_rejoin = False
        if not self._ending.stopped:
            self._ending = replace(self._ending, stopped=stop.reason)
        self._halted.set()


def _serve(command_pipe: Iterator[dict[str, Any]]) -> ExitStatus:
    order = next(command_pipe, None)
    if not order:  # the command ended before it had a run for us
        return ExitStatus.OK
    try:
        worker = Worker(WorkerOrder.from_json(order))
    except ConnectionError:  # Locust gave up on the master, which the command reports
        return ExitStatus.OK
    pipes.say(worker.run(command_pipe).to_message())
    return ExitStatus.INCONCLUSIVE if worker.crashed else ExitStatus.OK


def main() -> None:
    logging.disable(logging.WARNING)  # Locust's advice is about its own statistics, which we do not use
    gevent.os.make_nonblocking(0)
    status = _serve(pipes.orders(gevent.os.nb_read))
    os._exit(status)  # a channel to a master that is gone would wait for ever to close


if __name__ == "__main__":
    main()
