"""Service level objectives as users write them: `ttft.p95<2s`, or `chat:errors<1%` for one class of a mix."""

import re
from dataclasses import dataclass
from typing import Any

from loadgen.config import units
from loadgen.errors import BadInput, suggest

# name: the unit, and whether less is better
METRICS = {
    "ttft": ("seconds", True),
    "tpot": ("seconds", True),
    "turn": ("seconds", True),
    "session": ("seconds", True),
    "interactivity": ("tokens/s", False),
    "errors": ("share", True),
    "hit_rate": ("share", False),
}
_RULE = re.compile(
    r"(?:(?P<kind>[^<>]+):)?(?P<metric>\w+)(?:\.p(?P<p>\d\d?(?:\.\d+)?))?(?P<sign>[<>])(?P<equal>=?)(?P<limit>.+)"
)
_EXAMPLES = "Write it like 'ttft.p95<2s', 'interactivity.p10>50' or 'errors<1%', in quotes so that the shell leaves it."


@dataclass(frozen=True)
class Slo:
    text: str
    metric: str
    limit: float
    percentile: float | None = None
    kind: str | None = None  # a class of the mix
    inclusive: bool = False  # the limit itself is allowed, as in <=

    @property
    def unit(self) -> str:
        return METRICS[self.metric][0]

    @property
    def at_most(self) -> bool:
        return METRICS[self.metric][1]

    def exceeded_by(self, value: Any) -> Any:
        """For one value, or an array of them. A limit of 0 can only mean none."""
        excess = value - self.limit if self.at_most else self.limit - value
        margin = 1e-9 * self.limit
        return excess > margin if self.inclusive or not self.limit else excess >= -margin

    @property
    def allowed_share(self) -> float:
        """Of the samples, how many may be on the wrong side of the limit."""
        if self.percentile is None:
            return self.limit
        return 1 - self.percentile / 100 if self.at_most else self.percentile / 100


def _limit(text: str, unit: str) -> float:
    if unit == "seconds":
        if re.fullmatch(r"[\d.]+", text):
            raise ValueError(f"give the unit of {text}, such as {text}s or {text}ms")
        return units.seconds(text)
    value = units.count(text.removesuffix("%")) / (100 if text.endswith("%") and unit == "share" else 1)
    if unit == "share" and (value > 1 or text == "1"):
        raise ValueError(f"a share is written like 0.01 or 1%, not {text}")
    return value


def _parse(text: str, classes: list[str] | None) -> Slo:
    kind, colon, rest = text.rpartition(":")
    if not (match := _RULE.fullmatch(kind.strip() + colon + "".join(rest.lower().split()))):
        raise ValueError(f"it does not parse. {_EXAMPLES}")
    metric, kind, percentile = match["metric"], match["kind"], match["p"] and float(match["p"])
    if metric not in METRICS:
        raise ValueError(f"'{metric}' is not a metric. {suggest(metric, METRICS)}")
    unit, at_most = METRICS[metric]
    if unit == "share" and percentile is not None:
        raise ValueError(f"{metric} has no percentiles")
    if unit != "share" and not percentile:
        raise ValueError(f"name a percentile, such as {metric}.{'p95' if at_most else 'p10'}")
    if (match["sign"] == "<") != at_most:
        raise ValueError(f"{metric} takes '{'<' if at_most else '>'}'")
    if kind and classes is not None and kind not in classes:
        raise ValueError(f"'{kind}' is not a class. " + (suggest(kind, classes) if classes else "This is not a mix."))
    return Slo(match[0], metric, _limit(match["limit"], unit), percentile or None, kind, bool(match["equal"]))


def parse_slos(rules: list[str], classes: list[str] | None = None) -> list[Slo]:
    """`classes` are those of the workload, where they are to be checked."""
    slos = []
    for text in rules:
        try:
            slos.append(_parse(text[:200], classes))
        except ValueError as error:
            ending = "" if str(error).endswith((".", "?")) else "."
            raise BadInput(f"--slo '{text[:200]}': {error}{ending}") from None
    return slos
