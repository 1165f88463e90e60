"""Random lengths and waits: a constant, or log-normal pieces through the figures that a profile gives."""

import bisect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from statistics import NormalDist
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from loadgen.config import units
from loadgen.config.validation import AMOUNT
from loadgen.config.yaml_input import SPACE_HINT, lacks_space

_z = NormalDist().inv_cdf
_FORMS = "give a number, {median, mean}, or two or more percentiles such as {p50, p95}; min and max are optional"


@dataclass(frozen=True, slots=True)
class Distribution:
    """The log of the value is piecewise linear in a standard normal, so tails are as heavy as the figures say."""

    given: float | dict[str, float]
    zs: tuple[float, ...] = ()
    logs: tuple[float, ...] = ()
    low: float = 0.0
    high: float = math.inf

    def draw(self, rng: Random) -> float:
        if not self.zs:
            return self.low
        z = _z(rng.random() or 0.5)  # random() is the one stream that Python keeps stable across versions
        i = bisect.bisect(self.zs, z, 1, len(self.zs) - 1)
        slope = (self.logs[i] - self.logs[i - 1]) / (self.zs[i] - self.zs[i - 1])
        return min(self.high, max(self.low, math.exp(min(50, self.logs[i] + slope * (z - self.zs[i])))))

    def whole(self, rng: Random) -> int:
        return max(1, round(self.draw(rng)))


def constant(value: float) -> Distribution:
    return Distribution(value, low=value, high=value)


def _points(figures: dict[str, float]) -> list[tuple[float, float]]:
    if any(value <= 0 for value in figures.values()):
        raise ValueError("medians, means and percentiles must be above 0; for none at all, write 0 alone")
    figures = {"p50" if name == "median" else name: value for name, value in figures.items()}
    if set(figures) == {"p50", "mean"}:
        if figures["mean"] < figures["p50"]:
            raise ValueError("the mean cannot be below the median; give percentiles instead")
        sigma = math.sqrt(2 * math.log(figures["mean"] / figures["p50"]))
        return [(0.0, math.log(figures["p50"])), (1.0, math.log(figures["p50"]) + sigma)]
    for name in figures:
        if not re.fullmatch(r"p[1-9]\d?(\.\d*[1-9])?", name):
            raise ValueError(f"'{name}' does not belong here; {_FORMS}")
    if len(figures) < 2:
        raise ValueError(_FORMS)
    points = sorted((_z(float(name[1:]) / 100), math.log(value)) for name, value in figures.items())
    if any(a[1] > b[1] for a, b in pairwise(points)):
        raise ValueError("a higher percentile cannot have a lower value")
    return points


def _parse(value: Any, read: Callable[[object], float], limit: float) -> Distribution:
    if isinstance(value, Distribution):
        return value
    if lacks_space(value):
        raise ValueError(f"should be a number or a map. {SPACE_HINT}")
    given = {str(name): read(v) for name, v in value.items()} if isinstance(value, dict) else read(value)
    if max(given.values(), default=0) > limit if isinstance(given, dict) else given > limit:
        raise ValueError(f"is over the limit of {limit:,.0f}")
    if not isinstance(given, dict):
        return constant(given)
    low, high = given.get("min", 0.0), given.get("max", limit)
    if low > high:
        raise ValueError("min is above max")
    zs, logs = zip(*_points({name: v for name, v in given.items() if name not in ("min", "max")}), strict=True)
    return Distribution(given, zs, logs, low, high)


def _reader(read: Callable[[object], float], limit: float) -> PlainValidator:
    return PlainValidator(lambda value: _parse(value, read, limit))


def _small_count(value: object) -> float:
    """A mean of 6.125 turns is a fraction. `1.000` or `2.500`, whose zeros say nothing, may well be thousands."""
    return units.unambiguous_count(value) if str(value).endswith("0") else units.count(value)


MAX_TOKENS = 10_000_000
_AS_GIVEN = PlainSerializer(lambda distribution: distribution.given)
_FIGURES = {"propertyNames": {"pattern": "^(median|mean|min|max|p[0-9.]+)$"}, "additionalProperties": AMOUNT}
_SCHEMA = WithJsonSchema({"anyOf": [AMOUNT, {"type": "object"} | _FIGURES]})
Tokens = Annotated[Distribution, _reader(units.unambiguous_count, MAX_TOKENS), _AS_GIVEN, _SCHEMA]
Number = Annotated[Distribution, _reader(_small_count, 10_000), _AS_GIVEN, _SCHEMA]
Factor = Annotated[Distribution, _reader(units.count, 10_000), _AS_GIVEN, _SCHEMA]
Wait = Annotated[Distribution, _reader(units.seconds, 7 * 86400), _AS_GIVEN, _SCHEMA]
