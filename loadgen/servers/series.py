"""Turning the series of a /metrics page into values under our own names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

# Our name for a metric, and the server's names for it. Where there are several, the first one present counts.
MetricNames = Mapping[str, tuple[str, ...]]


class Series(Protocol):
    """One line of a /metrics page."""

    @property
    def name(self) -> str: ...

    @property
    def labels(self) -> Mapping[str, str]: ...

    @property
    def value(self) -> float: ...


@dataclass(frozen=True)
class ServerMetrics:
    """What a page shows of one engine or gateway."""

    values: dict[str, float]  # under our names; a metric that the page lacks is left out
    index: str = "0"  # which of the page's engines it is
    settings: dict[str, str] = field(default_factory=dict)  # such as block_size and kv_cache_size_tokens
    schedulers: int | None = None  # data-parallel schedulers, where their counters cannot be told apart


def _under_our_names(names: MetricNames, values: Mapping[str, float]) -> dict[str, float]:
    renamed = {}
    for ours, theirs in names.items():
        if present := [name for name in theirs if name in values]:
            renamed[ours] = values[present[0]]
    return renamed


def summed_values(names: MetricNames, series: Sequence[Series]) -> dict[str, float]:
    """Each metric summed over its labels."""
    sums: dict[str, float] = defaultdict(float)
    for line in series:
        sums[line.name] += line.value
    return _under_our_names(names, sums)


def last_values(names: MetricNames, series: Sequence[Series]) -> dict[str, float]:
    """For metrics whose lines all repeat one value."""
    return _under_our_names(names, {line.name: line.value for line in series})


def sums_by_label(series: Sequence[Series], name: str, label: str) -> dict[str, float]:
    """One metric, summed for each value of one label."""
    sums: dict[str, float] = defaultdict(float)
    for line in series:
        if line.name == name:
            sums[line.labels.get(label, "")] += line.value
    return dict(sums)
