"""events.jsonl: what happened to the run as a whole. Every time is in seconds on the run's clock."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from loadgen.process.lag import LagReading
from loadgen.store import folder
from loadgen.store.lines import read_lines, read_record
from loadgen.store.records import inlined, omitted_if_none, to_json
from loadgen.store.stop import INTERRUPTION, Stop, StopCause


@dataclass(frozen=True)
class Event:
    """One line. A line that a later release added is read as this class itself."""

    NAME: ClassVar[str]  # the line's `event`
    REQUIRED_KEYS: ClassVar[frozenset[str]] = frozenset()  # a line that lacks one is damaged

    at_s: float

    @classmethod
    def from_line(cls, line: dict[str, Any]) -> Self:
        return read_record(cls, line)

    def to_line(self) -> dict[str, Any]:
        return {"event": self.NAME, **to_json(self)}


@dataclass(frozen=True)
class WorkerReady(Event):
    """A worker has joined, and has set its clock by the master's."""

    NAME = "worker"

    worker: int  # from 0, in order of joining
    clock_offset_s: float
    clock_error_s: float  # the most by which the offset may be wrong
    target: str | None  # where it sends its calls; release 0.1 did not record that
    proxy: str | None


@dataclass(frozen=True)
class WindowPlanned(Event):
    """The load begins. The run may end before the window does."""

    NAME = "window"
    REQUIRED_KEYS = frozenset({"start_s", "end_s"})

    load_s: float  # when the warm-up starts
    start_s: float  # when measuring starts
    end_s: float | None  # None for a run with no --duration; infinity is stored as None

    @classmethod
    def from_line(cls, line: dict[str, Any]) -> Self:
        return read_record(cls, {"load_s": line["start_s"]} | line)


@dataclass(frozen=True)
class ClientHealth(Event):
    """How one worker's event loop kept up, over about the last second. `LagReading` explains the figures."""

    NAME = "client"
    REQUIRED_KEYS = frozenset({"worker", "span_s", "max_lag_s"})

    worker: int
    span_s: float
    cpu_s: float = math.nan
    max_lag_s: float | None = None
    mean_lag_s: float | None = None
    stalled_s: float = math.nan
    host_cpu_share: float | None = None

    @classmethod
    def of(cls, at_s: float, worker: int, reading: LagReading) -> Self:
        return cls(at_s, worker, **asdict(reading))

    @classmethod
    def from_line(cls, line: dict[str, Any]) -> Self:
        """Written out for speed, since nearly every line of a long run is one of these."""
        return cls(
            line["at_s"],
            line["worker"],
            line["span_s"],
            line.get("cpu_s", math.nan),
            line["max_lag_s"],
            line.get("mean_lag_s"),
            line.get("stalled_s", math.nan),
            line.get("host_cpu_share"),
        )


@dataclass(frozen=True)
class RanOut(Event):
    """With --sessions, the first user found no session left."""

    NAME = "ran_out"


@dataclass(frozen=True)
class Stopped(Event):
    """The run ended early."""

    NAME = "stopped"
    REQUIRED_KEYS = frozenset({"reason"})

    stop: Stop

    @classmethod
    def from_line(cls, line: dict[str, Any]) -> Self:
        if line["reason"] == INTERRUPTION.reason:  # the file has no cause of its own for it
            return cls(line["at_s"], INTERRUPTION)
        if line.get("cause") in list(StopCause):
            cause = StopCause(line["cause"])
        else:  # release 0.1
            cause = StopCause.HARNESS if line.get("ours") else StopCause.UNRECORDED
        return cls(line["at_s"], Stop(cause, line["reason"]))

    def stored_form(self) -> dict[str, Any]:
        is_ours = self.stop.cause.is_ours
        cause = StopCause.HARNESS if is_ours else self.stop.cause
        return {"at_s": self.at_s, "reason": self.stop.reason, "cause": cause, "ours": is_ours}


@dataclass(frozen=True)
class MirrorCounted(Event):
    """Each side of a mirror ends with the mirror's counts, so that it can be moved away from mirror.json."""

    NAME = "mirror_counts"

    counts: dict[str, Any] = inlined()  # of `MirrorCounts.to_dict`, and not yet checked

    @classmethod
    def from_line(cls, line: dict[str, Any]) -> Self:
        return cls(line["at_s"], {key: value for key, value in line.items() if key not in ("event", "at_s")})


@dataclass(frozen=True)
class Finished(Event):
    """The last line of a run that was not killed."""

    NAME = "finished"

    calls: int | None = omitted_if_none()  # written, without the probe's; a mirror and release 0.1 give none


_EVENT_TYPES: dict[str, type[Event]] = {
    event_type.NAME: event_type
    for event_type in (WorkerReady, WindowPlanned, ClientHealth, RanOut, Stopped, MirrorCounted, Finished)
}

AnEvent = TypeVar("AnEvent", bound=Event)


@dataclass(frozen=True)
class EventLog:
    events: list[Event] = field(default_factory=list)  # in the order of the file

    @property
    def window(self) -> WindowPlanned | None:
        return self._first(WindowPlanned)

    @property
    def workers(self) -> list[WorkerReady]:
        return self._all(WorkerReady)

    @property
    def health(self) -> list[ClientHealth]:
        return self._all(ClientHealth)

    @property
    def ran_out(self) -> RanOut | None:
        return self._first(RanOut)

    @property
    def stopped(self) -> Stopped | None:
        return self._first(Stopped)

    @property
    def mirror_counts(self) -> MirrorCounted | None:
        return self._first(MirrorCounted)

    @property
    def finished(self) -> Finished | None:
        return self._first(Finished)

    def _first(self, event_type: type[AnEvent]) -> AnEvent | None:
        return next((event for event in self.events if isinstance(event, event_type)), None)

    def _all(self, event_type: type[AnEvent]) -> list[AnEvent]:
        return [event for event in self.events if isinstance(event, event_type)]


def read_events(run_folder: Path, damaged: Counter[str], skipped_bytes: int = 0) -> EventLog:
    """Lines that are not whole are left out, and counted in `damaged`."""
    events = []
    for line in read_lines(run_folder / folder.EVENTS, {"event", "at_s"}, damaged, skipped_bytes):
        event_type = _EVENT_TYPES.get(line["event"], Event)
        if line.keys() >= event_type.REQUIRED_KEYS:
            events.append(event_type.from_line(line))
        else:
            damaged[folder.EVENTS] += 1
    return EventLog(events)


class EventWriter:
    def __init__(self, run_folder: Path) -> None:
        self._file = folder.Appender(run_folder / folder.EVENTS)

    def write(self, event: Event) -> None:
        """Raises OSError on a full disk."""
        self._file.lines([event.to_line()])

    def close(self) -> None:
        self._file.close()
