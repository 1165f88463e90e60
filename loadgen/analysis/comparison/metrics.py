"""Each metric's change, its interval, and its verdict against a tolerance."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.comparison.intervals import Interval, intervals, quantiles, quotient, rate_difference
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import BLOCKS, Trial
from loadgen.analysis.stats.figures import too_few

PASS, REGRESSION, INCONCLUSIVE, NOT_MEASURED = "pass", "regression", "inconclusive", "not_measured"
MAX_MORE_RUNNING = 100
_PERCENTILES = (50, 95, 99)
Pairs = list[tuple[Trial, Trial]]


@dataclass(frozen=True)
class Matched:
    """Both arms' rows, with sessions numbered alike. `trials` gives each session's pair."""

    base: pd.DataFrame
    new: pd.DataFrame
    trials: np.ndarray


def match(pairs: Pairs, table: str, common: bool) -> Matched:
    """With `common`, only what both arms were due to do: in a closed loop the faster one gets further."""
    arms: tuple[list[pd.DataFrame], list[pd.DataFrame]] = ([], [])
    trials: list[int] = []
    for number, pair in enumerate(pairs):
        base, new = (getattr(trial, table) for trial in pair)
        if common:
            base, new = base[base.index.isin(new.index)], new[new.index.isin(base.index)]
        owners = [rows.index.get_level_values(0) for rows in (base, new)]
        sessions = owners[0].append(owners[1]).unique()
        for arm, rows, names in zip(arms, (base, new), owners, strict=True):
            arm.append(rows.reset_index(drop=True).assign(session=len(trials) + sessions.get_indexer(names)))
        trials += [number] * len(sessions)
    return Matched(pd.concat(arms[0]), pd.concat(arms[1]), np.array(trials, int))


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _without(verdict: str, note: str, base: float = math.nan, new: float = math.nan) -> dict[str, Any]:
    empty = dict.fromkeys(("ratio", "low", "high", "more_running"))
    return {"base": _finite(base), "new": _finite(new), **empty, "verdict": verdict, "better": False, "note": note}


def _lacking(base: bool, new: bool, why: str) -> dict[str, Any]:
    """For a metric that one arm or both did not measure."""
    return _without(NOT_MEASURED, why) if base == new else _without(INCONCLUSIVE, f"in one arm only, {why}")


def _judge(change: Interval, limit: float, higher_is_worse: bool) -> dict[str, Any]:
    """`limit` is how far the change may go in the bad direction."""
    estimate, low, high = (
        (change.estimate, change.low, change.high) if higher_is_worse else (-change.estimate, -change.high, -change.low)
    )
    verdict = REGRESSION if low > limit else PASS if high <= limit else INCONCLUSIVE
    more, note = None, ""
    if verdict == INCONCLUSIVE:
        reach, room = high - estimate if estimate <= limit else estimate - low, abs(limit - estimate)
        if not math.isfinite(reach):
            note = "too few sessions for an interval"
        elif reach**2 > MAX_MORE_RUNNING * room**2:
            note = "too near the tolerance for more running to settle it"
        else:
            more = math.ceil(10 * (reach / room) ** 2) / 10
    return {"verdict": verdict, "better": bool(high < 0), "more_running": more, "note": note}


def _ratio(base: float, new: float, change: Interval, tolerance: float, higher_is_worse: bool = True) -> dict[str, Any]:
    limit = math.log1p(tolerance) if higher_is_worse else -math.log1p(-tolerance)
    with np.errstate(over="ignore"):
        ratio, low, high = map(_finite, np.exp([change.estimate, change.low, change.high]))
    figures = {"base": _finite(base), "new": _finite(new), "ratio": ratio, "low": low or None, "high": high}
    return figures | _judge(change, limit, higher_is_worse) | {"tolerance": tolerance}


def _within(end: float, low: float, high: float) -> float:
    """An end that is not known stays so."""
    return min(max(end, low), high) if math.isfinite(end) else end


def _points(base: float, new: float, change: Interval, tolerance: float, higher_is_worse: bool) -> dict[str, Any]:
    # A rate lies between 0 and 1, and few trials give a t interval that does not know it.
    change = Interval(change.estimate, *(_within(end, -base, 1 - base) for end in (change.low, change.high)))
    differences = (change.estimate, change.low, change.high)
    ratio, low, high = (_finite(max(0.0, 1 + each / base)) if base else None for each in differences)
    figures = {"base": float(base), "new": float(new), "ratio": ratio, "low": low, "high": high}
    figures |= dict(zip(("difference", "difference_low", "difference_high"), map(_finite, differences), strict=True))
    return figures | _judge(change, tolerance, higher_is_worse) | {"tolerance": tolerance}


def _latency(rows: Matched, name: str, tolerance: Tolerance) -> dict[str, dict[str, Any]]:
    arms = [arm[arm[name] > 0] for arm in (rows.base, rows.new)]
    seen = np.concatenate([arm[name][np.isfinite(arm[name])] for arm in arms])
    if not len(seen) or any(arm.empty for arm in arms):
        lacking = _lacking(arms[0].empty, arms[1].empty, "there are no samples that both arms were due to give")
        return {f"{name}_p{p}": lacking for p in _PERCENTILES}
    slow, shares = 10 * seen.max(), [p / 100 for p in _PERCENTILES]
    base, new = (quantiles(arm[name].clip(upper=slow).to_numpy(), arm["session"].to_numpy(), shares) for arm in arms)
    changes = intervals(lambda weights: np.log(new(weights) / base(weights)), rows.trials, len(arms[0]))
    whole, found = np.ones(len(rows.trials)), {}
    for p, change, before, after in zip(_PERCENTILES, changes, base(whole), new(whole), strict=True):
        metric = _ratio(before, after, change, tolerance.median if p == 50 else tolerance.tail)
        few = [too_few(len(arm), p) for arm in arms]
        if lack := few[0] or few[1]:
            metric = _lacking(bool(few[0]), bool(few[1]), lack.reason)
        elif slow in (before, after):
            arm = "both arms" if before == after else "the new arm" if after == slow else "the base"
            values = (math.nan if value == slow else value for value in (before, after))
            verdict = INCONCLUSIVE if before == after else metric["verdict"]
            metric = _without(verdict, f"in {arm} it falls among calls that failed or did not finish", *values)
        found[f"{name}_p{p}"] = metric
    return found


def _share(rows: Matched, top: str, bottom: str) -> tuple[float, float, Interval] | dict[str, Any]:
    arms = [arm.dropna(subset=[top, bottom]) for arm in (rows.base, rows.new)]
    if any(lacks := [not arm[bottom].sum() for arm in arms]):
        return _lacking(lacks[0], lacks[1], "no call reported it")
    count = len(rows.trials)
    base, new = (
        quotient(arm[top].to_numpy(float), arm[bottom].to_numpy(float), arm["session"].to_numpy(), count)
        for arm in arms
    )
    (change,) = intervals(lambda weights: new(weights) - base(weights), rows.trials, count)
    return base(np.ones(count))[0], new(np.ones(count))[0], change


def _hit_rate(rows: Matched, tolerance: float) -> dict[str, Any]:
    found = _share(rows, "cached", "prompt")
    if isinstance(found, dict):
        return found
    # Some servers leave the count out when it is 0, and so would hide just their misses.
    base, new = (arm["cached"][arm["prompt"].notna()].isna().mean() for arm in (rows.base, rows.new))
    if abs(new - base) > tolerance / 2:
        return _without(INCONCLUSIVE, f"{base:.0%} of the base's calls gave no cached tokens, and {new:.0%} of the new")
    return _points(*found, tolerance, higher_is_worse=False)


def _failure_rate(rows: Matched, tolerance: float) -> dict[str, Any]:
    found = _share(Matched(rows.base.assign(one=1), rows.new.assign(one=1), rows.trials), "failed", "one")
    if isinstance(found, dict):
        return found
    base, new, change = found
    counts = [(int(arm["failed"].sum()), len(arm)) for arm in (rows.base, rows.new)]
    metric = _points(base, new, change.joined(*rate_difference(*counts)), tolerance, higher_is_worse=True)
    if metric["more_running"] and not base and not new:  # this bound falls with the calls, not with their root
        metric["more_running"] = math.ceil(10 * math.sqrt(metric["more_running"])) / 10
    return metric


def _rate(pairs: Pairs, top: str, bottom: str, tolerance: float, higher_is_worse: bool) -> dict[str, Any]:
    """Over whole trials, or, with one run a side, over parts of its window."""
    arms = [pd.concat([pair[side].blocks for pair in pairs]) for side in (0, 1)]
    known = [arm[[top, bottom]].notna().all(axis=1).to_numpy() & bool(arm[bottom].sum()) for arm in arms]
    if not (both := known[0] & known[1]).any():
        why = "no energy per token is known (--gpu)" if top == "joules" else "no tokens were counted"
        lacking = _lacking(not known[0].any(), not known[1].any(), why)
        return _without(INCONCLUSIVE, "no pair of trials measured it") if known[0].any() and known[1].any() else lacking
    groups, parts = np.flatnonzero(both) // (BLOCKS if pairs[1:] else 1), np.arange(both.sum())
    base, new = (quotient(arm[top].to_numpy()[both], arm[bottom].to_numpy()[both], parts, len(parts)) for arm in arms)
    (change,) = intervals(lambda weights: np.log(new(weights) / base(weights)), groups)
    metric = _ratio(base(np.ones(len(parts)))[0], new(np.ones(len(parts)))[0], change, tolerance, higher_is_worse)
    return metric if both.all() else metric | {"note": f"both arms measured it for {both.mean():.0%} of the time"}


def stalled_shares(pairs: Pairs) -> list[float]:
    """Of the base's measured time, and of the new arm's."""
    arms = [[pair[side].summary.get("stalls", {}).get("share", 0.0) for pair in pairs] for side in (0, 1)]
    return [sum(shares) / len(shares) for shares in arms]


def _stall_rate(pairs: Pairs, tolerance: float) -> dict[str, dict[str, Any]]:
    """A stall is seen, not sampled, so it has no interval. The metric is there only where an arm stalled."""
    base, new = stalled_shares(pairs)
    if not (base or new):
        return {}
    metric = _points(base, new, Interval(new - base, new - base, new - base), tolerance, higher_is_worse=True)
    if base > tolerance:
        metric |= {"verdict": INCONCLUSIVE, "note": "the base stalled, so it is nothing to compare with"}
    return {"stall_rate": metric}


def measure(pairs: Pairs, tolerance: Tolerance, same_sessions: bool = True) -> dict[str, dict[str, Any]]:
    """By name. p99 moves 5-10% between identical runs, so it is shown and does not gate."""
    calls, turns = (match(pairs, table, same_sessions) for table in ("calls", "turns"))
    metrics = {
        **_latency(calls, "ttft", tolerance),
        **_latency(calls, "tpot", tolerance),
        **_latency(turns, "turn", tolerance),
        "throughput": _rate(pairs, "tokens", "seconds", tolerance.throughput, higher_is_worse=False),
        "cache_hit_rate": _hit_rate(calls, tolerance.hit_rate),
        "failure_rate": _failure_rate(match(pairs, "calls", common=False), tolerance.failures),
        **_stall_rate(pairs, tolerance.failures),
        "energy_per_token": _rate(pairs, "joules", "tokens", tolerance.energy, higher_is_worse=True),
    }
    return {name: metric | {"gates": not name.endswith("p99")} for name, metric in metrics.items()}


def overall(metrics: dict[str, dict[str, Any]]) -> str:
    verdicts = {metric["verdict"] for metric in metrics.values() if metric["gates"]}
    if REGRESSION in verdicts:
        return REGRESSION
    return PASS if INCONCLUSIVE not in verdicts and metrics["ttft_p50"]["verdict"] == PASS else INCONCLUSIVE
