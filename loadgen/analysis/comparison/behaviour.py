"""Unforced calls that need a tool. Forced lengths and scripted tools would hide an engine that broke either."""

import statistics
from typing import Any

import scipy

from loadgen.analysis.comparison.metrics import INCONCLUSIVE, NOT_MEASURED, PASS, REGRESSION, Pairs

_NOT_THE_MODEL = ("rate_limited", "key_limit", "cooldown", "overloaded", "timeout", "connection_lost", "gateway_cache")
_SIGNIFICANT = 0.05
_ALLOWED_DROP = 0.2  # of the calls
_ALLOWED_LENGTH = 2.0  # times, either way


def _judge(good: list[int], calls: list[int]) -> str:
    table = [[count, total - count] for count, total in zip(good, calls, strict=True)]
    if scipy.stats.fisher_exact(table, alternative="greater").pvalue < _SIGNIFICANT:
        return REGRESSION
    dropped = good[0] / calls[0] - good[1] / calls[1] > _ALLOWED_DROP
    return INCONCLUSIVE if dropped or (good[0] and not good[1]) else PASS if good[1] else NOT_MEASURED


def _lengths(arms: list[list[dict[str, Any]]]) -> dict[str, Any]:
    lengths = [[check["output_tokens"] for check in arm if check["output_tokens"]] for arm in arms]
    if not all(lengths):
        return {"base": None, "new": None, "verdict": NOT_MEASURED}
    base, new = map(statistics.median, lengths)
    alike = 1 / _ALLOWED_LENGTH <= new / base <= _ALLOWED_LENGTH
    return {"base": base, "new": new, "verdict": PASS if alike else INCONCLUSIVE}


def behaviour(pairs: Pairs) -> dict[str, Any] | None:
    """None where the runs made no such calls. A few calls show a break, not a small drift."""
    arms = [[check for pair in pairs for check in pair[side].description.get("tool_checks", [])] for side in (0, 1)]
    if not all(arms):
        return None
    asked, arms = (
        min(map(len, arms)),
        [[check for check in arm if check["outcome"] not in _NOT_THE_MODEL] for arm in arms],
    )
    calls = [len(arm) for arm in arms]
    if min(calls) < asked / 2:
        unanswered = {"base": asked - calls[0], "new": asked - calls[1], "verdict": INCONCLUSIVE}
        return {"calls": {"base": asked, "new": asked}, "checks": {"unanswered_checks": unanswered}}
    valid = [sum(check["valid"] for check in arm) for arm in arms]
    cut = [sum(check["finish_reason"] == "length" for check in arm) for arm in arms]
    stopped = [total - count for total, count in zip(calls, cut, strict=True)]
    checks = {
        "valid_tool_calls": {"base": valid[0], "new": valid[1], "verdict": _judge(valid, calls)},
        "ended_by_length": {"base": cut[0], "new": cut[1], "verdict": _judge(stopped, calls)},
        "median_reply_tokens": _lengths(arms),
    }
    return {"calls": {"base": calls[0], "new": calls[1]}, "checks": checks}
