"""Why a run stopped early: the `stopped` line of events.jsonl."""

from dataclasses import dataclass
from enum import StrEnum


class StopCause(StrEnum):
    HARNESS = "harness"  # loadgen failed, or was told to stop
    TOKEN_BUDGET = "token_budget"  # the run used up the tokens that it was allowed
    COOLDOWN = "cooldown"  # the gateway put its deployments in cooldown
    TOO_LONG = "too_long"  # the server or a proxy refused requests for their size
    PRIMING_STALLED = "priming_stalled"  # several of the calls that fill the cache timed out in a row
    FAILURES = "failures"  # too many calls failed


@dataclass(frozen=True)
class Stop:
    cause: StopCause
    reason: str  # a message to print; code should test `cause`
