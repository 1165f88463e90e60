"""Which responses have bytes to read. One tight loop reads them all, at less cost than a gevent watcher for each."""

import math
import time
from collections.abc import Callable
from typing import Any

import gevent
from gevent.monkey import get_original

from loadgen.drive.wire import KERNEL_STAMPS

_READABLE = 1
_READS_AT_ONCE = 64
_POLL_S = 0.002


class Poller:
    """Calls a socket's reader, in gevent's hub, whenever it is readable. A long round gives way to `urgent`."""

    def __init__(self, urgent: "Poller | None" = None) -> None:
        self._urgent = urgent
        self._epoll: Any = None  # not made at import, since forks would share it
        self._readers: dict[int, Callable[[], None]] = {}
        self._watchers: dict[int, Any] = {}
        self._due_at = math.inf

    def _watch(self, descriptor: int, read: Callable[[], None]) -> None:
        self._watchers[descriptor] = gevent.get_hub().loop.io(descriptor, _READABLE, ref=False)
        self._watchers[descriptor].start(read)

    def add(self, descriptor: int, read: Callable[[], None]) -> None:
        if not KERNEL_STAMPS:
            self._watch(descriptor, read)
            return
        if not self._epoll:
            self._epoll, self._due_at = get_original("select", "epoll")(), 0.0
            self._watch(self._epoll.fileno(), self._round)
        self._epoll.register(descriptor, _READABLE)
        self._readers[descriptor] = read

    def remove(self, descriptor: int) -> None:
        if self._readers.pop(descriptor, None):
            self._epoll.unregister(descriptor)
        elif watcher := self._watchers.pop(descriptor, None):
            watcher.close()

    def poll(self) -> None:
        """Read out of turn, unless that was done a moment ago."""
        if time.monotonic() > self._due_at:
            self._round()

    def _round(self) -> None:
        ready, readers = self._epoll.poll(0, len(self._readers) + 1), self._readers
        for first in range(0, len(ready), _READS_AT_ONCE):
            if first and self._urgent:
                self._urgent.poll()
            for descriptor, _ in ready[first : first + _READS_AT_ONCE]:
                readers[descriptor]()
        self._due_at = time.monotonic() + _POLL_S


# A read has the stamp of its newest bytes, so a first token must be read before the second arrives.
openings = Poller()
streams = Poller(urgent=openings)
