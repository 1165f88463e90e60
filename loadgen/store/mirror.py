"""What a mirror counts, as mirror.json stores it."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

MIRROR = "mirror.json"


class Unrecorded(StrEnum):
    """Why a call was only forwarded. The values are keys in mirror.json."""

    TOO_LARGE = "a body over the limit"
    NO_MEMORY = "the memory for recording was full"
    UNKNOWN_ENCODING = "an encoding that we do not read"
    NOT_A_REQUEST = "a body that is not a valid request"


def _counter(stored: Any) -> Counter[str]:
    return Counter({key: int(count) for key, count in dict(stored).items()})


@dataclass
class MirrorCounts:
    """They grow while the mirror runs."""

    calls: int = 0  # that were recorded
    copied: int = 0
    dropped: int = 0  # because the shadow's backlog was full
    hung_up: int = 0  # or were refused for their key
    unpaired_failures: int = 0  # first calls that only the shadow failed
    not_copied: Counter[str] = field(default_factory=Counter)  # by reason
    unrecorded: Counter[str] = field(default_factory=Counter)  # by reason
    unread_answers: Counter[str] = field(default_factory=Counter)  # by side: too large to keep, or not decoded
    recording_failed: str | None = None  # the system's reason

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Other keys are ignored. A count that is missing or is no number raises KeyError, TypeError or ValueError."""
        return cls(
            calls=int(stored["calls"]),
            copied=int(stored["copied"]),
            dropped=int(stored["dropped"]),
            hung_up=int(stored["hung_up"]),
            unpaired_failures=int(stored["unpaired_failures"]),
            not_copied=_counter(stored["not_copied"]),
            unrecorded=_counter(stored["unrecorded"]),
            unread_answers=_counter(stored.get("unread_answers", {})),  # release 0.1 did not count them
            recording_failed=stored["recording_failed"],
        )

    def to_dict(self) -> dict[str, Any]:
        return {name: dict(value) if isinstance(value, Counter) else value for name, value in vars(self).items()}
