"""The calls that fill the prefix cache with the sessions that are under way when the load starts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

CALLS_AT_ONCE = 4  # over all workers: the target may have real users


@dataclass(frozen=True)
class PrimingCall:
    """It puts the context of an agent that is joined midway into the server's prefix cache."""

    idle_s: float  # how long the agent has been idle already
    send: Callable[[], None]


def in_priming_order(calls: Iterable[PrimingCall]) -> list[PrimingCall]:
    """Longest idle first, so that the cache ends in the order that it would have reached by itself."""
    return sorted(calls, key=lambda call: -call.idle_s)
