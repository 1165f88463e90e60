"""An event loop whose clock jumps from each event to the next. Its tasks are greenlets, so they wait as gevent's do."""

import heapq
import math
from collections.abc import Callable
from itertools import count

from greenlet import getcurrent, greenlet

Action = Callable[[], object]


class EventLoop:
    def __init__(self) -> None:
        self.now_s = 0.0
        self._events: list[tuple[float, int, Action]] = []  # a heap. Those of one time run in the order they were set
        self._order = count()
        self._owner = getcurrent()
        self._tasks: dict[greenlet, None] = {}  # that have not ended, oldest first

    def clock(self) -> float:
        return self.now_s

    @property
    def has_tasks(self) -> bool:
        return bool(self._tasks)

    def at(self, due_s: float, action: Action) -> None:
        if due_s < math.inf:
            heapq.heappush(self._events, (max(due_s, self.now_s), next(self._order), action))

    def run(self, while_true: Callable[[], object] = lambda: True, until_s: float = math.inf) -> None:
        events = self._events
        while events and while_true():
            if events[0][0] > until_s:
                self.now_s = max(self.now_s, until_s)
                return
            self.now_s, _, action = heapq.heappop(events)
            action()

    def spawn(self, task: Action) -> None:
        """An error in the task is raised from `run`."""

        def run_task() -> None:
            try:
                task()
            finally:
                del self._tasks[getcurrent()]

        new_task = greenlet(run_task, parent=self._owner)
        self._tasks[new_task] = None
        self.at(self.now_s, new_task.switch)

    def resumer(self) -> Action:
        """For a task: the action that makes it go on, once it has called `suspend`."""
        resume: Action = getcurrent().switch
        return resume

    def suspend(self) -> None:
        self._owner.switch()

    def sleep_until(self, due_s: float) -> None:
        if due_s > self.now_s:
            self.at(due_s, self.resumer())
            self.suspend()

    def kill_tasks(self) -> None:
        """Each runs its `finally` blocks."""
        for task in list(self._tasks):
            task.throw()
        self._tasks.clear()


class VirtualFuture:
    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self._value: float | None = None
        self._waiting: list[Action] = []

    def set(self, value: float) -> None:
        self._value = value
        for resume in self._waiting:
            self._loop.at(self._loop.now_s, resume)

    def get(self) -> float:
        while self._value is None:
            self._waiting.append(self._loop.resumer())
            self._loop.suspend()
        return self._value
