"""Greenlets whose errors are reported. gevent alone prints an error and goes on, with fewer calls than were planned."""

from collections.abc import Callable

from gevent import Greenlet
from gevent.pool import Group

OnCrash = Callable[[BaseException], None]


def watched(greenlet: Greenlet, on_crash: OnCrash) -> Greenlet:
    greenlet.link_exception(lambda failed: on_crash(failed.exception))
    return greenlet


class WatchedGroup:
    """Greenlets that can be ended together."""

    def __init__(self, on_crash: OnCrash) -> None:
        self._group = Group()
        self._on_crash = on_crash

    def spawn(self, task: Callable[..., None], *args: object) -> None:
        watched(self._group.spawn(task, *args), self._on_crash)

    def kill(self) -> None:
        self._group.kill()
