"""One look at one engine, gateway or GPU."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Reading:
    """A value that could not be read is left out, never 0."""

    kind: Literal["engine", "gateway", "gpu"]
    unit: str  # which engine or GPU of its source
    values: dict[str, float]
    info: dict[str, Any] = field(default_factory=dict)  # what does not change: settings, model, driver
    refused: dict[str, str] = field(default_factory=dict)  # why a value is missing


class Unavailable(Exception):
    """A source gave nothing. It costs a warning, never the run."""


class KeyRefused(Unavailable):
    """The page answered 401 or 403."""
