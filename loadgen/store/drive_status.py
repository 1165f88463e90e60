"""What the Locust master and workers tell the command that started them, through their pipes."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from loadgen.store.records import omitted_if_none, to_json
from loadgen.store.stop import Stop, StopCause

# The upper bounds of a histogram's buckets, from 1 ms to 750 s. One more bucket takes what is above them all.
BUCKET_BOUNDS_S = tuple(round(step * 10.0**power, 6) for power in range(-3, 3) for step in (1, 1.5, 2, 3, 5, 7.5))


class RunPhase(StrEnum):
    """In the order that a run goes through them."""

    JOINING = "joining"  # remote workers are still awaited
    CALIBRATING = "calibrating"
    PRIMING = "priming"  # the server's prefix cache is filled with the sessions that are already under way
    WARMUP = "warm-up"
    MEASURING = "measuring"
    DRAINING = "draining"  # the window has closed, and the calls in flight may finish


@dataclass(frozen=True)
class Histogram:
    """Of a latency of the calls that succeeded, in the warm-up and the window."""

    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKET_BOUNDS_S) + 1))  # by bucket, not cumulative
    sum_s: float = 0.0


@dataclass(frozen=True)
class CallTotals:
    """Of the calls that have ended so far. A count of tokens is None until a call has added to it."""

    # Of every phase
    ok: int = 0
    failed: int = 0
    output_tokens: int | None = None

    # Of the warm-up and the window
    outcomes: dict[str, int] = field(default_factory=dict)  # attempts, by outcome
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    prompt_tokens_with_cache_count: int = 0  # of just the calls whose usage gave their cached tokens
    ttft: Histogram = field(default_factory=Histogram)
    tpot: Histogram = field(default_factory=Histogram)

    @property
    def cache_hit_rate(self) -> float | None:
        if not self.prompt_tokens_with_cache_count:
            return None
        return (self.cached_tokens or 0) / self.prompt_tokens_with_cache_count

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        histograms: dict[str, Any] = {name: Histogram(**data[name]) for name in ("ttft", "tpot")}
        return cls(**data | histograms)


@dataclass(frozen=True)
class LoadProgress:
    """How the run is going. The master sends it twice a second."""

    phase: RunPhase
    left_s: float | None = None  # until the window closes; None before the load starts, or if it has no set end
    in_flight: int = 0  # calls
    workers_joined: int = 0
    workers_expected: int = 0
    totals: CallTotals = field(default_factory=CallTotals)

    @property
    def phase_label(self) -> str:
        """For the progress line, and the `phase` label of the live metrics."""
        if self.phase is RunPhase.JOINING:
            return f"{self.workers_joined} of {self.workers_expected} workers"
        return self.phase.value

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {"phase": RunPhase(data["phase"]), "totals": CallTotals.from_json(data["totals"])}
        return cls(**data | parts)


@dataclass(frozen=True)
class MasterNote:
    """Something for the user to read while the run goes on."""

    text: str


@dataclass(frozen=True)
class MasterFinished:
    """The master's last message: every record is written."""

    stop: Stop | None  # why the run ended early, if it did


MasterStatus = LoadProgress | MasterNote | MasterFinished


def master_status_message(status: MasterStatus) -> dict[str, Any]:
    if isinstance(status, LoadProgress):
        return {"progress": to_json(status)}
    if isinstance(status, MasterNote):
        return {"note": status.text}
    return {"finished": to_json(status.stop)}


def read_master_status(message: dict[str, Any]) -> MasterStatus | None:
    """Any line from the master after its first, which is `{"port": N}`. None is for an empty message."""
    if "progress" in message:
        return LoadProgress.from_json(message["progress"])
    if "note" in message:
        return MasterNote(message["note"])
    if "finished" not in message:
        return None
    stop = message["finished"]
    return MasterFinished(Stop(StopCause(stop["cause"]), stop["reason"]) if stop else None)


@dataclass(frozen=True)
class WorkerEnding:
    """A worker's only message. All fields are None if it stayed to the end of the last run."""

    refused: str | None = omitted_if_none()  # why it could not take part, and what to do about that
    stopped: str | None = omitted_if_none()  # why it stopped the run
    more_runs: bool | None = omitted_if_none()  # True if the run was one of a series

    def to_message(self) -> dict[str, Any]:
        return {"ended": to_json(self)}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        return cls(**message["ended"])
