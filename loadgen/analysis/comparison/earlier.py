"""What a comparison.json that was written earlier shows of the settings behind it."""

from pathlib import Path
from typing import Any

import orjson

from loadgen.analysis.comparison.tolerance import Tolerance

COMPARISON = "comparison.json"
_LIMITS = {
    "throughput": "throughput",
    "energy_per_token": "energy",
    "cache_hit_rate": "hit_rate",
    "failure_rate": "failures",
}


def read_object(file: Path) -> dict[str, Any] | None:
    """None if the file is missing, or does not hold a JSON object."""
    try:
        content = orjson.loads(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def _limit_name(metric: str) -> str | None:
    if metric.endswith("_p50"):
        return "median"
    return "tail" if metric.endswith(("_p95", "_p99")) else _LIMITS.get(metric)


def tolerance_of(comparison: dict[str, Any]) -> Tolerance:
    """Each metric that was judged has its limit beside it. The other limits decided nothing, and get the defaults."""
    limits = {
        _limit_name(name): metric["tolerance"]
        for name, metric in comparison["metrics"].items()
        if _limit_name(name) and "tolerance" in metric
    }
    return Tolerance.model_validate(limits)
