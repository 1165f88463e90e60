"""What one engine, gateway or GPU reports at one moment."""

from dataclasses import dataclass, field

from loadgen.store.samples import ComponentInfo, ComponentKind


@dataclass(frozen=True)
class Reading:
    """A value that could not be read is left out, never 0."""

    kind: ComponentKind
    component: str  # which engine or GPU of its source
    values: dict[str, float]  # by our name for the metric
    info: ComponentInfo = field(default_factory=ComponentInfo)
    refused: dict[str, str] = field(default_factory=dict)  # why a value is missing


class Unavailable(Exception):
    """A source gave nothing. It costs a warning, never the run."""


class KeyRefused(Unavailable):
    """The page answered 401 or 403."""
