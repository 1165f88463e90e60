"""One load on a twin, from its priming to its drain. It goes through the stages that the drive's workers do."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from loadgen.analysis.window import Window
from loadgen.process.collector import collecting_rarely
from loadgen.sessions.assignments import Assignment, arriving_users, initial_users
from loadgen.sessions.cost_rounds import CostRounds
from loadgen.sessions.guard import Guard
from loadgen.sessions.priming import CALLS_AT_ONCE, PrimingCall, in_priming_order
from loadgen.store.call import Call
from loadgen.store.events import Event, RanOut, Stopped, WindowPlanned
from loadgen.store.job import Job
from loadgen.store.stop import Stop
from loadgen.twin.settings import FleetSettings
from loadgen.twin.virtual.fleet import FleetCall, VirtualFleet
from loadgen.twin.virtual.loop import EventLoop
from loadgen.twin.virtual.runtime import VirtualRuntime
from loadgen.workload.workload import Workload


@dataclass(frozen=True)
class LoadEnding:
    events: list[Event]  # as a run's events.jsonl has them, but for its last line
    window: Window
    stop: Stop | None  # why it ended early, if it did


class VirtualLoad:
    def __init__(self, job: Job, workload: Workload, settings: FleetSettings) -> None:
        self.job = job
        self.loop = EventLoop()
        self.fleet = VirtualFleet(settings, self.loop, job.seed)
        self.watchers: list[Callable[[Call, FleetCall], None]] = []  # each is told of every call, once it is final
        self.runtime = VirtualRuntime(
            job, workload, self.fleet, self.loop, on_call_ended=self._on_call_ended, on_stop=self.stop
        )
        self._guard = Guard(job.max_failure_rate, window_is_known=True, stop_at_cooldown=False)
        self._unreported: list[tuple[Call, FleetCall]] = []
        self._planned: WindowPlanned | None = None
        self._ran_out: RanOut | None = None
        self._stopped: Stopped | None = None

    def stop(self, stop: Stop) -> None:
        """Only the first counts."""
        self._stopped = self._stopped or Stopped(self.loop.now_s, stop)

    def stop_at(self, time_s: float, stop: Stop) -> None:
        self.loop.at(time_s, partial(self.stop, stop))

    @collecting_rarely()
    def run(self) -> LoadEnding:
        users = initial_users(self.runtime, worker=0)
        if self.job.cost_rounds:
            self.loop.spawn(CostRounds(self.runtime, self.job.cost_rounds).run)
            self.loop.run(self._has_work)
        self._prime(users)
        if not self._stopped:
            self._run_load(users)
        self.loop.kill_tasks()
        for replica in self.fleet.replicas:
            replica.finish_span()
        self._report_calls()
        events: list[Event | None] = [self._planned, self._ran_out, self._stopped]
        stop = self._stopped.stop if self._stopped else None
        return LoadEnding([event for event in events if event], self._window(), stop)

    def _has_work(self) -> bool:
        return self.loop.has_tasks and not self._stopped

    def _prime(self, users: list[Assignment]) -> None:
        def send_each(calls: Iterator[PrimingCall]) -> None:
            for call in calls:
                call.send()

        shared_queue = iter(in_priming_order(call for user in users for call in user.priming_calls()))
        for _ in range(CALLS_AT_ONCE):
            self.loop.spawn(partial(send_each, shared_queue))
        self.loop.run(self._has_work)

    def _run_load(self, users: list[Assignment]) -> None:
        job = self.job
        loop = self.loop
        runtime = self.runtime
        runtime.load_start_s = loop.now_s
        runtime.window_start_s = loop.now_s + job.warmup_s
        runtime.window_end_s = runtime.window_start_s + (job.duration_s or math.inf)
        self._planned = WindowPlanned(loop.now_s, loop.now_s, runtime.window_start_s, runtime.window_end_s)
        for user in users:
            loop.spawn(partial(self._run_user, user))
        users.clear()  # so that each is freed when it ends
        loop.spawn(self._admit_arrivals)
        loop.run(self._has_work, until_s=runtime.window_end_s)
        loop.run(self._is_draining, until_s=runtime.window_end_s + job.drain_s)

    def _is_draining(self) -> bool:
        has_calls = self.fleet.in_flight or self.runtime.awaiting_retry
        return bool(has_calls) and not self._stopped

    def _run_user(self, user: Assignment) -> None:
        user.run(self.runtime)
        if self.job.users:
            self._note_out_of_sessions()

    def _admit_arrivals(self) -> None:
        for user in arriving_users(self.runtime, worker=0):
            self.runtime.wait_until(self.runtime.load_start_s + user.start_s)
            self.loop.spawn(partial(self._run_user, user))
        if self.job.rate:
            self._note_out_of_sessions()

    def _note_out_of_sessions(self) -> None:
        self._ran_out = self._ran_out or RanOut(self.loop.now_s)

    def _on_call_ended(self, call: Call, sent: FleetCall) -> None:
        """Its agent may yet mark it as retried, before it next waits."""
        self._unreported.append((call, sent))
        self.loop.at(self.loop.now_s, self._report_calls)

    def _report_calls(self) -> None:
        for call, sent in self._unreported:
            for watcher in self.watchers:
                watcher(call, sent)
            if stop := self._guard.see(call):
                self.stop(stop)
        self._unreported.clear()

    def _window(self) -> Window:
        if not self._planned:
            return Window(0.0, 0.0, 0.0)
        start_s = self.runtime.window_start_s
        end_s = max(start_s, min(self.runtime.window_end_s, self.loop.now_s))
        has_run_out = self._ran_out and start_s < self._ran_out.at_s < end_s
        return Window(start_s, end_s, self._ran_out.at_s if self._ran_out and has_run_out else end_s)
