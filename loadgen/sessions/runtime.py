"""What sessions need in order to run. The drive gives it with gevent and HTTP, and a twin gives it in virtual time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Protocol

from loadgen.store.call import Call
from loadgen.store.job import Job
from loadgen.store.stop import Stop, StopCause
from loadgen.workload.scaling import scale_session
from loadgen.workload.session import Agent, Session
from loadgen.workload.steady import POOL_SESSIONS, SteadyState
from loadgen.workload.workload import Workload


class SessionId(NamedTuple):
    """What the session header stands for."""

    session: str
    part: str | tuple[str, int] | None  # None is the whole session; else one agent, or one call of an agent


class TextKeys(NamedTuple):
    """What makes an agent's text its own."""

    session: int
    trace: int | None  # where block ids hold over a whole trace, this takes the session's place for them


class Dialogue(Protocol):
    """One agent's side of its conversation with the fleet."""

    def prefix(self, call: int) -> str:
        """A name for that call's system prompt and tools, equal wherever those are."""

    def send(self, call: Call, session_id: SessionId, abandon_after_s: float) -> int:
        """Make one attempt and complete its record. Gives the tokens of the reply that go into the history."""

    def rest(self) -> None:
        """No call follows for a long time."""


class UserClient(Protocol):
    """One user's client program."""

    def dialogue(self, kind: str, agent: Agent, keys: TextKeys) -> Dialogue: ...

    def hang_up(self, agent: str) -> None:
        """Close that agent's connection. Its next call opens another."""


class FutureTime(Protocol):
    def set(self, value: float) -> None: ...

    def get(self) -> float:
        """Wait until it is set."""


class Runtime(ABC):
    """What all the users of one worker share."""

    clock: Callable[[], float]  # the run's

    def __init__(self, job: Job, workload: Workload, on_stop: Callable[[Stop], None]) -> None:
        self.job = job
        self.workload = workload
        self.awaiting_retry = 0  # calls that have failed, and will be sent again
        self.cached_session = lru_cache(maxsize=POOL_SESSIONS)(self.session)  # for those that many users join midway

        # On the run's clock, once they are known
        self.load_start_s = math.inf
        self.window_start_s = math.inf  # when the warm-up ends
        self.window_end_s = math.inf

        self._on_stop = on_stop
        self._tokens_left = job.token_budget / job.workers if job.token_budget else math.inf

    @abstractmethod
    def new_client(self) -> UserClient: ...

    @abstractmethod
    def new_future(self) -> FutureTime: ...

    @abstractmethod
    def spawn_subagent(self, task: Callable[[], None]) -> None: ...

    @abstractmethod
    def sleep_until(self, due_s: float) -> None: ...

    def session(self, index: int) -> Session:
        """The workload's session of that number, scaled to the model's context window."""
        return scale_session(self.workload.session(self.job.seed, index), self.job.fit)

    def steady_state(self) -> SteadyState:
        return SteadyState(self.workload, self.job.seed, self.job.idle_cap_s, with_gaps=not self.job.rate)

    def wait_until(self, due_s: float) -> None:
        """Return at `due_s`, or never if the window has closed by then: the run ends its users."""
        self.sleep_until(due_s)
        if self.clock() >= self.window_end_s:
            self._wait_to_be_killed()

    def close_window(self) -> None:
        """No further call starts."""
        self.window_end_s = -math.inf

    def spend(self, tokens: int) -> None:
        """Take a call's planned tokens from this worker's share of the budget, or stop the run before it is sent."""
        self._tokens_left -= tokens
        if self._tokens_left < 0:
            self._on_stop(Stop(StopCause.TOKEN_BUDGET, f"the token budget of {self.job.token_budget:,} was reached"))
            self._wait_to_be_killed()

    def _wait_to_be_killed(self) -> None:
        self.new_future().get()
