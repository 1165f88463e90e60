"""What all the users of one worker share."""

import math
from collections.abc import Callable
from functools import lru_cache

import gevent
from gevent.event import Event

from loadgen.drive.caller import Caller, OnCallEnded
from loadgen.drive.connection import Connection
from loadgen.drive.watched import OnCrash, WatchedGroup
from loadgen.net.endpoint import Endpoint
from loadgen.protocols.prompt import PromptStyle
from loadgen.store.job import Clock, Job
from loadgen.store.stop import Stop, StopCause
from loadgen.workload import text
from loadgen.workload.compact import compact
from loadgen.workload.scaling import scale_session
from loadgen.workload.session import Session
from loadgen.workload.steady import POOL_SESSIONS
from loadgen.workload.workload import Workload


def _wait_to_be_killed() -> None:
    Event().wait()


class WorkerContext:
    def __init__(
        self,
        job: Job,
        endpoint: Endpoint,
        workload: Workload,
        *,
        on_call_ended: OnCallEnded,
        on_stop: Callable[[Stop], None],
        on_crash: OnCrash,
    ) -> None:
        self.job = job
        self.endpoint = endpoint
        self.workload = workload
        self.clock = Clock(job.epoch)
        self.caller = Caller(job, endpoint, self.clock, on_call_ended)
        self.subagents = WatchedGroup(on_crash)
        self.awaiting_retry = 0  # calls that have failed, and will be sent again
        self.cached_session = lru_cache(maxsize=POOL_SESSIONS)(self.session)  # for those that many users join midway

        # On the run's clock, once the master has set them
        self.load_start_s = math.inf
        self.window_start_s = math.inf  # when the warm-up ends
        self.window_end_s = math.inf

        self._on_stop = on_stop
        self._tokens_left = job.token_budget / job.workers if job.token_budget else math.inf
        self._styles: dict[str, PromptStyle] = {}  # by workload class

        # Made now, so that no call waits for one.
        for profile in workload.classes:
            text.pool(workload.corpus(profile.name))
        text.pool()

    def session(self, index: int) -> Session:
        """The workload's session of that number, scaled to the model's context window."""
        return compact(scale_session(self.workload.session(self.job.seed, index), self.job.fit))

    def prompt_style(self, kind: str) -> PromptStyle:
        if kind not in self._styles:
            job = self.job
            self._styles[kind] = PromptStyle(job.salt, job.dialect, job.fit.template, self.workload.corpus(kind))
        return self._styles[kind]

    def new_connection(self) -> Connection:
        return Connection(self.endpoint)

    def wait_until(self, due_s: float) -> None:
        """Return at `due_s`, or never if the window has closed by then: the worker ends its users."""
        left_s = due_s - self.clock()
        while left_s > 0:
            gevent.sleep(left_s)
            left_s = due_s - self.clock()
        if self.clock() >= self.window_end_s:
            _wait_to_be_killed()

    def close_window(self) -> None:
        """No further call starts."""
        self.window_end_s = -math.inf

    def spend(self, tokens: int) -> None:
        """Take a call's planned tokens from this worker's share of the budget, or stop the run before it is sent."""
        self._tokens_left -= tokens
        if self._tokens_left < 0:
            self._on_stop(Stop(StopCause.TOKEN_BUDGET, f"the token budget of {self.job.token_budget:,} was reached"))
            _wait_to_be_killed()
