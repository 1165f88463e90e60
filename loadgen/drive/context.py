"""What all the users of one worker share."""

import math
from collections.abc import Callable
from functools import lru_cache

import gevent
from gevent.event import Event
from gevent.pool import Group

from loadgen.drive.caller import Caller
from loadgen.net.endpoint import Endpoint
from loadgen.protocols.prompt import Voice
from loadgen.protocols.reply import Reply
from loadgen.store.call import Call
from loadgen.store.job import Clock, Job
from loadgen.workload import text
from loadgen.workload.compact import compact
from loadgen.workload.scaling import fitted
from loadgen.workload.steady import POOL_SESSIONS
from loadgen.workload.workload import Workload


class WorkerContext:
    def __init__(
        self,
        job: Job,
        endpoint: Endpoint,
        record: Callable[[Call, Reply], None],
        halt: Callable[[str], None],
        workload: Workload,
    ) -> None:
        self.job, self.clock, self.workload = job, Clock(job.epoch), workload
        self.caller = Caller(job, endpoint, self.clock, record)
        self.halt = halt
        self.subagents, self.backing_off = Group(), 0
        self.session = lambda plan: compact(fitted(workload.session(job.seed, plan), job.fit))
        self.joined_session = lru_cache(maxsize=POOL_SESSIONS)(self.session)  # many users join each
        self.start_s = self.measure_s = self.end_s = math.inf
        self._tokens_left = job.token_budget / job.workers if job.token_budget else math.inf
        self._voices: dict[str, Voice] = {}
        for profile in self.workload.classes:
            text.pool(self.workload.corpus(profile.name))
        text.pool()

    def voice(self, kind: str) -> Voice:
        if kind not in self._voices:
            job = self.job
            self._voices[kind] = Voice(job.salt, job.dialect, job.fit.template, self.workload.corpus(kind))
        return self._voices[kind]

    def wait_until(self, due_s: float) -> None:
        """Return at `due_s`, or never if the window has closed by then: the worker ends its users."""
        while (left_s := due_s - self.clock()) > 0:
            gevent.sleep(left_s)
        if self.clock() >= self.end_s:
            Event().wait()

    def spend(self, tokens: int) -> None:
        """Take a call's planned tokens from this worker's share of the budget, or stop the run before it is sent."""
        self._tokens_left -= tokens
        if self._tokens_left < 0:
            self.halt(f"the token budget of {self.job.token_budget:,} was reached")
            Event().wait()
