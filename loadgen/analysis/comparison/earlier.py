"""What a comparison.json that was written earlier shows of the settings behind it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from loadgen.analysis.comparison.mirror_rules import MirrorRules
from loadgen.analysis.comparison.tolerance import LIMIT_OF_METRIC, Tolerance

COMPARISON = "comparison.json"
_DAMAGED = (KeyError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class EarlierVerdict:
    tolerance: Tolerance
    trials: int  # of each arm; 0 where the verdict was withheld


def read_object(file: Path) -> dict[str, Any] | None:
    """None if the file is missing, or does not hold a JSON object."""
    try:
        content = orjson.loads(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def tolerance_of(stored: dict[str, Any]) -> Tolerance:
    """Each metric that was judged has its limit beside it. The other limits decided nothing, and get the defaults."""
    limits = {
        LIMIT_OF_METRIC[name]: metric["tolerance"]
        for name, metric in stored["metrics"].items()
        if name in LIMIT_OF_METRIC and "tolerance" in metric
    }
    return Tolerance.model_validate(limits)


def read_earlier_verdict(path: Path) -> EarlierVerdict | None:
    """None if the folder's comparison.json is missing or damaged."""
    stored = read_object(path / COMPARISON) or {}
    try:
        return EarlierVerdict(tolerance_of(stored), stored["trials"])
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
            tolerance=tolerance_of(stored),
            primary_replicas=mirror["load"]["primary"]["replicas"],
            shadow_replicas=mirror["load"]["shadow"]["replicas"],
            replicas_assumed=mirror["load"]["replicas_assumed"],
        )
    except _DAMAGED:
        return None
