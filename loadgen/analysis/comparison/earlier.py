"""What a comparison.json that was written earlier shows of the settings behind it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loadgen.analysis.comparison.metric import Latency, MetricName
from loadgen.analysis.comparison.mirror_rules import MirrorRules
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.store.folder import read_object

COMPARISON = "comparison.json"
_DAMAGED = (KeyError, TypeError, ValueError, AttributeError)
# The field of `Tolerance` that each metric was judged by
_LIMIT_OF_METRIC = {
    **{latency.at(50): "median" for latency in Latency},
    **{latency.at(95): "tail" for latency in Latency},
    **{latency.at(99): "tail" for latency in Latency},
    MetricName.THROUGHPUT: "throughput",
    MetricName.ENERGY_PER_TOKEN: "energy",
    MetricName.CACHE_HIT_RATE: "hit_rate",
    MetricName.FAILURE_RATE: "failures",
}


@dataclass(frozen=True)
class EarlierVerdict:
    tolerance: Tolerance
    trials: int  # of each arm; 0 where the verdict was withheld


def _tolerance_of(stored: dict[str, Any]) -> Tolerance:
    """Each metric that was judged has its limit beside it. The other limits decided nothing, and get the defaults."""
    limits = {
        _LIMIT_OF_METRIC[name]: metric["tolerance"]
        for name, metric in stored["metrics"].items()
        if name in _LIMIT_OF_METRIC and "tolerance" in metric
    }
    return Tolerance.model_validate(limits)


def read_earlier_verdict(path: Path) -> EarlierVerdict | None:
    """None if the folder's comparison.json is missing or damaged."""
    stored = read_object(path / COMPARISON) or {}
    try:
        return EarlierVerdict(_tolerance_of(stored), stored["trials"])
    except _DAMAGED:
        return None


def read_earlier_mirror_rules(path: Path) -> MirrorRules | None:
    """Release 0.1 kept a mirror's rules only in its comparison.json. None if they cannot be had from that."""
    stored = read_object(path / COMPARISON) or {}
    try:
        mirror = stored["mirror"]
        if mirror.get("rules_known") is False:
            return None
        if "rules" in mirror:  # it has been rebuilt since
            return MirrorRules.model_validate(mirror["rules"])
        return MirrorRules(
            tolerance=_tolerance_of(stored),
            primary_replicas=mirror["load"]["primary"]["replicas"],
            shadow_replicas=mirror["load"]["shadow"]["replicas"],
            replicas_assumed=mirror["load"]["replicas_assumed"],
        )
    except _DAMAGED:
        return None
