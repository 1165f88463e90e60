"""The two servers behind a mirror."""

from dataclasses import dataclass, field
from enum import StrEnum


class SideName(StrEnum):
    """Each is also the name of its flag, and of its folder."""

    PRIMARY = "primary"  # answers the clients
    SHADOW = "shadow"  # gets copies of their requests, and its answers are dropped


@dataclass(frozen=True)
class Side:
    """One server, as the user gave it."""

    name: SideName
    url: str = field(repr=False)
    metrics: list[str] = field(repr=False)  # as --metrics of a run
    gpu: list[str] = field(repr=False)  # as --gpu of a run
    ca_file: str | None
    api_key: str | None = field(default=None, repr=False)  # the primary gets each client's own
