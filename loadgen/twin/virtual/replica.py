"""Stepping one replica in virtual time."""

import math
from collections.abc import Callable

from loadgen.twin.replica import Replica
from loadgen.twin.request import Request
from loadgen.twin.settings import FleetSettings
from loadgen.twin.span import Span
from loadgen.twin.virtual.loop import EventLoop


class VirtualReplica(Replica):
    def __init__(
        self, name: str, settings: FleetSettings, loop: EventLoop, on_finished: Callable[[Request], None]
    ) -> None:
        super().__init__(name, settings, loop.clock)
        self.watchers: list[Callable[[Span], None]] = []  # each is told of every span as it ends
        self._loop = loop
        self._on_finished = on_finished
        self._due_s = math.inf  # of the one event that counts: an earlier one makes it stale

    def submit(self, request: Request) -> None:
        super().submit(request)
        self._plan_next()

    def abort(self, request: Request) -> None:
        self.engine.abort(request, self._loop.now_s)
        self._plan_next()

    def finish_span(self) -> None:
        if span := self.engine.span:
            for watcher in self.watchers:
                watcher(span)
            for request in self.engine.finish():
                self._on_finished(request)

    def _plan_next(self) -> None:
        span = self.engine.span
        self._advance_at(span.end_s if span else self.engine.next_ready_s)

    def _advance_at(self, due_s: float) -> None:
        due_s = max(due_s, self._loop.now_s)
        if due_s < self._due_s:
            self._due_s = due_s
            self._loop.at(due_s, self._advance)

    def _advance(self) -> None:
        now_s = self._loop.now_s
        if now_s != self._due_s:
            return
        self._due_s = math.inf
        self.finish_span()
        thawed_s = self.thawed_s(now_s)
        if thawed_s > now_s:
            self._advance_at(thawed_s)
            return
        span = self.engine.begin(now_s)
        if span and now_s < self.freezes_at_s:
            span.end_after(self.freezes_at_s)
        self._plan_next()
