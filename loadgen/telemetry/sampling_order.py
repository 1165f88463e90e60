"""What a command tells its sampler process. It goes by pipe, since an endpoint may hold a key."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

from loadgen.net.endpoint import Endpoint
from loadgen.process.children import Child

SAMPLER_MODULE = "loadgen.telemetry.sampler"
SAMPLING = "sampling"  # the key of the sampler's one message


class TelemetrySource(Protocol):
    """The part of preflight's source that `SourceToSample` copies."""

    @property
    def name(self) -> str: ...
    @property
    def endpoint(self) -> Endpoint | None: ...
    @property
    def only(self) -> dict[str, list[str]]: ...
    @property
    def indexes(self) -> list[int] | None: ...


@dataclass(frozen=True)
class SourceToSample:
    name: str
    endpoint: Endpoint | None = None  # of a Prometheus page; None is this machine's NVML
    only: dict[str, list[str]] = field(default_factory=dict)  # patterns that a page's labels must match
    indexes: list[int] | None = None  # of the local GPUs; None is all

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        endpoint = Endpoint(**message["endpoint"]) if message["endpoint"] else None
        return cls(message["name"], endpoint, message["only"], message["indexes"])


@dataclass(frozen=True)
class SamplingOrder:
    sources: list[SourceToSample]
    folder: str  # the run's
    epoch: float  # Unix time of 0 on the run's clock
    interval_s: float

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        sources = [SourceToSample.from_message(source) for source in message["sources"]]
        return cls(sources, message["folder"], message["epoch"], message["interval_s"])


def begin_sampling(
    sampler: Child, sources: Iterable[TelemetrySource], folder: Path, epoch: float, interval_s: float
) -> None:
    """Returns once the first samples are written, so that they come before any load. `sampler.close()` ends it."""
    copies = [SourceToSample(source.name, source.endpoint, source.only, source.indexes) for source in sources]
    sampler.tell(SamplingOrder(copies, str(folder), epoch, interval_s))
    sampler.expect(SAMPLING)
