"""Why a run stopped early: the `stopped` line of events.jsonl."""

from dataclasses import dataclass
from enum import StrEnum


class StopCause(StrEnum):
    HARNESS = "harness"  # we failed, or were told to stop
    TOKEN_BUDGET = "token_budget"
    COOLDOWN = "cooldown"
    TOO_LONG = "too_long"
    PRIMING_STALLED = "priming_stalled"
    FAILURES = "failures"


@dataclass(frozen=True)
class Stop:
    cause: StopCause
    reason: str  # for people
