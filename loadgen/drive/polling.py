"""Which responses have bytes to read, and how often to look.

This is the hot path: one loop over epoll's answer reads every response, at less cost than a gevent watcher for each.
"""

import math
import select
import time
from collections.abc import Callable
from typing import Any

import gevent
from gevent.monkey import get_original

from loadgen.drive.wire import KERNEL_STAMPS, Wire

MANY_STREAMS = 256  # from here on, one round of reads is long enough to delay other work
_READABLE = 1  # for both epoll and gevent
_READS_AT_ONCE = 64
_POLL_S = 0.002  # the least time between two polls out of turn
BATCH_FROM_STREAMS = 32
_MAX_BATCH_WAIT_S = 0.005
_POLLS_PER_TOKEN_GAP = 3
_USUAL_SWITCH_S = 0.005  # how long gevent runs greenlets before it polls again
_BUSY_SWITCH_S = 0.05

Reader = Callable[[float], None]  # takes the monotonic time, which a group of reads shares


class Poller:
    """Calls a socket's reader, in gevent's hub, whenever it is readable. A long round gives way to `urgent`."""

    def __init__(self, urgent: "Poller | None" = None) -> None:
        self._urgent = urgent
        self._epoll: select.epoll | None = None  # not made at import, since forks would share it
        self._readers: dict[int, Reader] = {}  # by descriptor
        self._watchers: dict[int, Any] = {}  # gevent's, by descriptor: for the epoll, or else for each socket
        self._next_poll_at = math.inf

    def __len__(self) -> int:
        """The sockets in its epoll, so none on other systems than Linux."""
        return len(self._readers)

    def _watch(self, descriptor: int, read: Callable[[], None]) -> None:
        watcher = gevent.get_hub().loop.io(descriptor, _READABLE, ref=False)
        self._watchers[descriptor] = watcher
        watcher.start(read)

    def add(self, descriptor: int, read: Reader) -> None:
        if not KERNEL_STAMPS:  # only Linux has epoll too
            self._watch(descriptor, lambda: read(time.monotonic()))
            return
        if self._epoll is None:
            self._epoll = get_original("select", "epoll")()
            self._next_poll_at = 0.0
            self._watch(self._epoll.fileno(), self._read_ready)
        self._epoll.register(descriptor, _READABLE)
        self._readers[descriptor] = read

    def remove(self, descriptor: int) -> None:
        """A descriptor that is not here is no error."""
        if self._epoll and self._readers.pop(descriptor, None):
            self._epoll.unregister(descriptor)
        elif watcher := self._watchers.pop(descriptor, None):
            watcher.close()

    def poll(self) -> None:
        """Read out of turn, unless that was done a moment ago."""
        if time.monotonic() > self._next_poll_at:
            self._read_ready()

    def _read_ready(self) -> None:
        assert self._epoll
        readers = self._readers
        ready = self._epoll.poll(0, len(readers) + 1)
        for first in range(0, len(ready), _READS_AT_ONCE):
            if first and self._urgent is not None:
                self._urgent.poll()
            now = time.monotonic()
            for descriptor, _ in ready[first : first + _READS_AT_ONCE]:
                readers[descriptor](now)
        self._next_poll_at = time.monotonic() + _POLL_S


# A read has the timestamp of its newest bytes, so a first token must be read before the second arrives.
awaiting_first_token = Poller()
streaming = Poller(urgent=awaiting_first_token)


def batch_reads(open_streams: Callable[[], int], token_gap_s: Callable[[], float]) -> None:
    """With many streams, poll only a few times in a token gap. Waking for each chunk costs more than reading it.

    The kernel has stamped the bytes, so waiting changes no time unless one stream's chunks come closer than that.
    """
    if not KERNEL_STAMPS:
        return
    blocking_sleep = get_original("time", "sleep")
    polled_at = 0.0

    def before_poll() -> None:
        nonlocal polled_at
        streams = open_streams()
        # Where a round of reads is long, all the calls that are due leave before the next one.
        gevent.setswitchinterval(_BUSY_SWITCH_S if streams >= MANY_STREAMS else _USUAL_SWITCH_S)
        if streams >= BATCH_FROM_STREAMS and not Wire.blocked_senders:
            wait_s = polled_at + min(_MAX_BATCH_WAIT_S, token_gap_s() / _POLLS_PER_TOKEN_GAP) - time.monotonic()
            if wait_s > 0:
                blocking_sleep(wait_s)
        polled_at = time.monotonic()

    gevent.get_hub().loop.prepare(ref=False, priority=-2).start(before_poll)
