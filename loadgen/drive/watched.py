"""Greenlets whose errors are heard. gevent alone prints an error and goes on, with fewer calls than were planned."""

from collections.abc import Callable

from gevent import Greenlet
from gevent.pool import Group

OnCrash = Callable[[BaseException], None]


def watched(greenlet: Greenlet, on_crash: OnCrash) -> Greenlet:
    greenlet.link_exception(lambda failed: on_crash(failed.exception))
    return greenlet


class WatchedGroup(Group):
    def __init__(self, on_crash: OnCrash) -> None:
        super().__init__()
        self._on_crash = on_crash

    def add(self, greenlet: Greenlet) -> None:
        super().add(watched(greenlet, self._on_crash))
