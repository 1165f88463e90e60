"""A worker's end of Locust's channel: what the master has said, questions to it, and its clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import gevent
from gevent.event import AsyncResult
from gevent.queue import Queue

from loadgen.drive.messages import AskSessions, AskTime, MasterTime, Message, SessionLines
from loadgen.store.job import Clock

_PINGS = 8
_REALIGN_EVERY_S = 60
_MAX_FIRST_ERROR_S = 60.0
_MAX_LATER_ERROR_S = 0.005  # under load a round trip can be slow, and a poor estimate must not replace a good one

AMessage = TypeVar("AMessage", bound=Message)


@dataclass(frozen=True)
class ClockEstimate:
    offset_s: float  # by how much our clock is ahead of the master's
    error_s: float  # at most


class Awaited(Generic[AMessage]):
    """A message that the master sends once. Its waiter decodes it, so that a fault in that is the waiter's."""

    def __init__(self) -> None:
        self._decoder = AsyncResult()

    def arrive(self, decode: Callable[[], AMessage]) -> None:
        self._decoder.set(decode)

    @property
    def has_arrived(self) -> bool:
        return bool(self._decoder.ready())

    def wait(self, timeout_s: float | None = None) -> None:
        self._decoder.wait(timeout_s)

    def get(self) -> AMessage:
        decode: Callable[[], AMessage] = self._decoder.get()
        return decode()


class Channel:
    def __init__(self, runner: Any) -> None:
        """`runner` is Locust's WorkerRunner."""
        self._runner = runner
        self._answers = Queue()
        for kind in (MasterTime, SessionLines):
            runner.register_message(kind.NAME, lambda msg, **_: self._answers.put(msg.data))

    def say(self, message: Message) -> None:
        self._runner.send_message(message.NAME, message.to_wire())

    def on(self, kind: type[Message], react: Callable[[], None]) -> None:
        """For a message with no fields. `react` must not wait."""
        self._runner.register_message(kind.NAME, lambda **_: react())

    def expect(self, *kinds: type[AMessage]) -> Awaited[AMessage]:
        """One message, of any of these kinds."""
        awaited: Awaited[AMessage] = Awaited()

        def listen_for(kind: type[AMessage]) -> None:
            self._runner.register_message(kind.NAME, lambda msg, **_: awaited.arrive(lambda: kind.from_wire(msg.data)))

        for kind in kinds:
            listen_for(kind)
        return awaited

    def _ask(self, question: Message, answer_kind: type[AMessage]) -> AMessage:
        self.say(question)
        return answer_kind.from_wire(self._answers.get())

    def master_answers(self, within_s: float) -> bool:
        with gevent.Timeout(within_s, False):
            self._ask(AskTime(), MasterTime)
            return True
        return False

    def fetch_sessions(self) -> list[bytes]:
        """A trace's, each packed as a line."""
        sessions: list[bytes] = []
        offset = 0
        while part := self._ask(AskSessions(offset), SessionLines).lines:
            sessions += part.splitlines()
            offset += len(part)
        return sessions

    def _ping(self, clock: Clock) -> ClockEstimate:
        """The master read its clock at some point in the round trip, so the error is at most half of that."""
        sent_at = time.monotonic()
        masters_s = self._ask(AskTime(), MasterTime).now_s
        back_at = time.monotonic()
        ours_s = (sent_at + back_at) / 2 - clock.origin
        return ClockEstimate(offset_s=ours_s - masters_s, error_s=(back_at - sent_at) / 2)

    def align(self, clock: Clock, max_error_s: float = _MAX_FIRST_ERROR_S) -> ClockEstimate:
        """Set the clock to the master's, by the quickest of a few round trips."""
        estimates = [self._ping(clock) for _ in range(_PINGS)]
        best = min(estimates, key=lambda estimate: estimate.error_s)
        if best.error_s < abs(best.offset_s) and best.error_s < max_error_s:
            clock.origin += best.offset_s
        return best

    def keep_aligned(self, clock: Clock) -> None:
        while True:
            gevent.sleep(_REALIGN_EVERY_S)
            self.align(clock, _MAX_LATER_ERROR_S)
