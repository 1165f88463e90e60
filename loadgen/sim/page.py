"""Prometheus's text format, for the simulator's pages."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

Labels = dict[str, object]

_STARTED = time.time()


class Series(NamedTuple):
    family: str
    kind: Literal["counter", "gauge", "histogram"]
    value: float
    labels: Mapping[str, object]
    suffix: str = ""  # of a histogram's part


def histogram(family: str, total: float, count: float, labels: Labels) -> Iterator[Series]:
    yield Series(family, "histogram", count, labels | {"le": "+Inf"}, "_bucket")
    yield Series(family, "histogram", count, labels, "_count")
    yield Series(family, "histogram", total, labels, "_sum")


def _escaped(value: object) -> str:
    return str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _line(series: Series) -> str:
    name = series.family + series.suffix
    if not series.labels:
        return f"{name} {series.value}"
    labels = ",".join(f'{label}="{_escaped(value)}"' for label, value in series.labels.items())
    return f"{name}{{{labels}}} {series.value}"


def render_page(own_series: Iterable[Series]) -> str:
    """Every page also says that it is simulated, and when its process started."""
    common_series = [
        Series("loadgen_simulated", "gauge", 1.0, {}),
        Series("process_start_time_seconds", "gauge", _STARTED, {}),
    ]
    lines_by_family: dict[str, list[str]] = {}
    for series in [*common_series, *own_series]:
        lines = lines_by_family.setdefault(series.family, [f"# TYPE {series.family} {series.kind}"])
        lines.append(_line(series))
    return "".join(f"{line}\n" for lines in lines_by_family.values() for line in lines)
