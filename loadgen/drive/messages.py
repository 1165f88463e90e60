"""What the master and its workers say to each other over Locust's channel, in the order of a run.

The channel is open to the network and is not encrypted, so no message holds a secret. Hello and Refused pass between
different versions of loadgen, so their names and keys must never change.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from loadgen.process.lag import LagReading
from loadgen.store.drive_orders import Briefing
from loadgen.store.job import Job
from loadgen.store.records import to_json
from loadgen.store.stop import Stop, StopCause

_MAX_VERSION_CHARS = 40


@dataclass(frozen=True)
class Message:
    NAME: ClassVar[str]  # Locust's type of message

    def to_wire(self) -> dict[str, Any]:
        """Locust packs it with msgpack, which takes bytes and infinity too."""
        return vars(self)

    @classmethod
    def from_wire(cls, data: Any) -> Self:
        return cls(**data)


# Joining


@dataclass(frozen=True)
class Hello(Message):
    """A worker's first message."""

    NAME = "hello"

    version: str

    @classmethod
    def from_wire(cls, data: Any) -> Self:
        """Anyone may have sent it."""
        version = data.get("version") if isinstance(data, dict) else None
        return cls(str(version)[:_MAX_VERSION_CHARS])


@dataclass(frozen=True)
class Refused(Message):
    """The master's answer to a Hello that it does not accept."""

    NAME = "job"

    reason: str

    def to_wire(self) -> dict[str, Any]:
        return {"refused": self.reason}

    @classmethod
    def from_wire(cls, data: Any) -> Self:
        return cls(data["refused"])


@dataclass(frozen=True)
class Welcome(Message):
    """The master's answer to any other Hello."""

    NAME = "welcome"

    worker: int  # from 0, in order of joining
    job: Job
    briefing: Briefing

    def to_wire(self) -> dict[str, Any]:
        return dict(to_json(self))

    @classmethod
    def from_wire(cls, data: Any) -> Self:
        return cls(data["worker"], Job.from_dict(data["job"]), Briefing.from_json(data["briefing"]))


# A worker's questions, and the master's answers


@dataclass(frozen=True)
class AskSessions(Message):
    """A worker fetches a trace's sessions a part at a time."""

    NAME = "ask_sessions"

    offset: int  # bytes


@dataclass(frozen=True)
class SessionLines(Message):
    NAME = "session_lines"

    lines: bytes  # whole ones; empty after the last


@dataclass(frozen=True)
class AskTime(Message):
    NAME = "ask_time"


@dataclass(frozen=True)
class MasterTime(Message):
    NAME = "master_time"

    now_s: float  # on the run's clock


# Starting together


@dataclass(frozen=True)
class Ready(Message):
    """A worker has built its sessions. `store.events.WorkerReady` explains the fields."""

    NAME = "ready"

    clock_offset_s: float
    clock_error_s: float
    target: str
    proxy: str | None


@dataclass(frozen=True)
class StartPriming(Message):
    """Every worker is ready."""

    NAME = "start_priming"


@dataclass(frozen=True)
class Primed(Message):
    NAME = "primed"


@dataclass(frozen=True)
class StartLoad(Message):
    """Every worker has primed. The times are on the run's clock."""

    NAME = "start_load"

    load_start_s: float
    window_start_s: float  # when the warm-up ends
    window_end_s: float  # infinite without --duration


# During the load


@dataclass(frozen=True)
class Records(Message):
    """A worker sends these several times a second, with or without calls, and so shows that it is alive."""

    NAME = "records"

    calls: bytes  # a JSON list of Calls
    chunks: bytes  # the times of their chunks, as in chunks.bin
    health: list[LagReading]
    in_flight: int

    def to_wire(self) -> dict[str, Any]:
        return vars(self) | {"health": to_json(self.health)}

    @classmethod
    def from_wire(cls, data: Any) -> Self:
        health = [LagReading(**reading) for reading in data["health"]]
        return cls(data["calls"], data["chunks"], health, data["in_flight"])


@dataclass(frozen=True)
class Written(Message):
    """The master has dealt with one Records."""

    NAME = "written"


@dataclass(frozen=True)
class OutOfSessions(Message):
    """A worker had no session left for a user who was free."""

    NAME = "out_of_sessions"

    at_s: float


# Ending


@dataclass(frozen=True)
class Abort(Message):
    """A worker cannot go on, so the run must stop."""

    NAME = "abort"

    stop: Stop

    def to_wire(self) -> dict[str, Any]:
        return dict(to_json(self.stop))

    @classmethod
    def from_wire(cls, data: Any) -> Self:
        return cls(Stop(StopCause(data["cause"]), data["reason"]))


@dataclass(frozen=True)
class Halt(Message):
    """The master has stopped the run."""

    NAME = "halt"


@dataclass(frozen=True)
class Done(Message):
    """A worker has sent all of its records."""

    NAME = "done"


@dataclass(frozen=True)
class Bye(Message):
    """The master has them all, so the worker may exit."""

    NAME = "bye"


@dataclass(frozen=True)
class Dismissed(Message):
    """The answer to a Hello once a series of runs is over."""

    NAME = "dismissed"


TO_MASTER: tuple[type[Message], ...] = (Hello, AskSessions, AskTime, Ready, Primed, Records, OutOfSessions, Abort, Done)
