"""Why a run stopped early."""

from dataclasses import dataclass
from enum import StrEnum


class StopCause(StrEnum):
    INTERRUPTED = "interrupted"  # Ctrl-C, SIGTERM or SIGHUP
    HARNESS = "harness"  # loadgen failed, or lost one of its processes
    TOKEN_BUDGET = "token_budget"  # the run used up the tokens that it was allowed
    TIME_BUDGET = "time_budget"  # its experiment used up --budget
    COOLDOWN = "cooldown"  # the gateway put its deployments in cooldown
    TOO_LONG = "too_long"  # the server or a proxy refused requests for their size
    PRIMING_STALLED = "priming_stalled"  # several of the calls that fill the cache timed out in a row
    FAILURES = "failures"  # too many calls failed
    UNRECORDED = "unrecorded"  # not a fault of ours, and the release that wrote the folder says no more

    @property
    def is_ours(self) -> bool:
        """Whether the stop says nothing about the server, so that the run is worth repeating."""
        return self in (StopCause.INTERRUPTED, StopCause.HARNESS)


@dataclass(frozen=True)
class Stop:
    cause: StopCause
    reason: str  # a message to print; code should test `cause`


INTERRUPTION = Stop(StopCause.INTERRUPTED, "it was interrupted")
OUT_OF_TIME = Stop(StopCause.TIME_BUDGET, "its part of --budget ran out")
