"""What session affinity was measured to do, where it was off in the base arm and on in the new one."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from loadgen.analysis.comparison.arms import BothArms, by_arm
from loadgen.analysis.comparison.intervals import Interval
from loadgen.analysis.comparison.judging import finite
from loadgen.analysis.comparison.metric import MetricName, Verdict
from loadgen.analysis.comparison.result import AffinityEffect, AffinityFigures, Comparison, Ratio
from loadgen.analysis.comparison.sequential import Looks, clustered, clustered_mean
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import Pair
from loadgen.analysis.stats.percentiles import median
from loadgen.workload.library import parse_profile
from loadgen.workload.session import MAIN
from loadgen.workload.workload import Workload

_LEAST_CALLS = 10
_SAMPLED_SESSIONS = 200  # of a profile, for its share of subagents' calls
_MOST_MISSING_SHARE = 0.25  # of the calls, that were to be subagents' and were not
_VERDICTS = {
    AffinityEffect.GAIN: Verdict.PASS,
    AffinityEffect.NO_DIFFERENCE: Verdict.PASS,
    AffinityEffect.LOSS: Verdict.REGRESSION,
}


def varies_affinity(pairs: list[Pair]) -> bool:
    return all(pair.new.summary.load.affinity and not pair.base.summary.load.affinity for pair in pairs)


def _common_calls(pairs: list[Pair]) -> BothArms[pd.DataFrame]:
    """Those that failed in neither arm. One that was cut off counts with the time that it had taken by then."""
    parts = []
    for number, pair in enumerate(pairs):
        sound = pair.map(lambda trial: trial.calls[~trial.calls["failed"] | trial.calls["cut_off"]])
        common = sound.base.index.intersection(sound.new.index)
        sessions = [f"{number}/{session}" for session, _, _ in common]
        parts.append(BothArms(*(arm.loc[common].assign(pair=number, group=sessions) for arm in sound)))
    calls = by_arm(parts).map(lambda arm: pd.concat(arm, ignore_index=True))
    return calls.map(lambda arm: arm.assign(ttft=np.minimum(arm["ttft"], arm["duration_s"])))


def _missed_the_bursts(pairs: list[Pair]) -> bool:
    """Affinity loses where subagents come in bursts, and a short trial may meet none of the few sessions with them."""
    described = pairs[0].base.metadata.job.workload
    agents = pd.concat(pair.base.calls for pair in pairs).index.get_level_values("agent")
    if not described.profile or agents.empty:
        return False
    workload = Workload(described.name, parse_profile(described.profile, "run.json"))
    sessions = (workload.session(0, index) for index in range(_SAMPLED_SESSIONS))
    planned = [agent.name != MAIN for session in sessions for agent in session.agents for _ in agent.steps]
    return bool(np.mean(planned) - np.mean(agents != MAIN) > _MOST_MISSING_SHARE)


def _log_ratio(calls: BothArms[pd.DataFrame], column: str, looks: Looks) -> Interval:
    """The mean over calls of the logarithm of each one's own ratio."""
    if len(calls.base) < _LEAST_CALLS:
        return Interval(math.nan, -math.inf, math.inf)
    changes = np.log(calls.new[column] / calls.base[column]).to_numpy()
    return looks.interval(clustered_mean(changes, calls.base["group"], calls.base["pair"]))


def _log_ratio_of_means(calls: BothArms[pd.DataFrame], column: str, looks: Looks) -> Interval:
    """A second lost counts the same in a short call as in a long one."""
    if len(calls.base) < _LEAST_CALLS:
        return Interval(math.nan, -math.inf, math.inf)
    means = calls.map(lambda arm: arm[column].mean())
    parts = (calls.new[column] / means.new - calls.base[column] / means.base) / len(calls.base)
    by_pair = calls.map(lambda arm: arm.groupby("pair")[column].mean())
    changes = list(np.log(by_pair.new / by_pair.base))
    return looks.interval(clustered(math.log(means.new / means.base), parts, calls.base["group"], changes))


def _effect(changes: list[Interval], tolerance: float) -> AffinityEffect:
    limit = math.log1p(tolerance)
    if all(-limit <= change.low and change.high <= limit for change in changes):
        return AffinityEffect.NO_DIFFERENCE
    gains = any(change.high < 0 for change in changes)
    loses = any(change.low > 0 and change.estimate > limit for change in changes)
    if loses:
        return AffinityEffect.MIXED if gains else AffinityEffect.LOSS
    may_lose = any(change.estimate > limit for change in changes)
    return AffinityEffect.GAIN if gains and not may_lose else AffinityEffect.UNDECIDED


def _ratio(change: Interval) -> Ratio:
    return Ratio(finite(np.exp(change.estimate)), finite(np.exp(change.low)) or None, finite(np.exp(change.high)))


def _measure(comparison: Comparison, tolerance: Tolerance) -> AffinityFigures:
    calls = _common_calls(comparison.pairs)
    looks = Looks(len(comparison.pairs))
    ttft = _log_ratio(calls, "ttft", looks)
    duration = _log_ratio_of_means(calls, "duration_s", looks)
    hit_rate = comparison.metrics[MetricName.CACHE_HIT_RATE]
    return AffinityFigures(
        effect=AffinityEffect.UNDECIDED if comparison.obstacles else _effect([ttft, duration], tolerance.median),
        calls=len(calls.base),
        confidence=looks.confidence,
        ttft_p50_s=calls.map(lambda arm: finite(median(arm["ttft"]))),
        ttft_mean_s=calls.map(lambda arm: finite(arm["ttft"].mean())),
        hit_rate=BothArms(hit_rate.base, hit_rate.new),
        ttft_ratio=_ratio(ttft),
        duration_ratio=_ratio(duration),
    )


def with_affinity(comparison: Comparison, tolerance: Tolerance) -> Comparison:
    """An effect that is too large to be noise decides a comparison whose metrics have too few samples to."""
    figures = _measure(comparison, tolerance)
    if _VERDICTS.get(figures.effect) == Verdict.PASS and _missed_the_bursts(comparison.pairs):
        figures = replace(figures, effect=AffinityEffect.UNDECIDED)
        note = "The trials met too few of the workload's subagents, whose bursts can make affinity lose."
        comparison = comparison.with_notes_first([note])
    comparison = replace(comparison, affinity=figures)
    if comparison.verdict != Verdict.INCONCLUSIVE or figures.effect not in _VERDICTS:
        return comparison
    failures = comparison.metrics[MetricName.FAILURE_RATE]
    if figures.effect is not AffinityEffect.LOSS and (failures.new or 0) > (failures.base or 0) + tolerance.failures:
        return comparison
    metrics = {
        name: replace(metric, gates=metric.gates and metric.verdict != Verdict.INCONCLUSIVE)
        for name, metric in comparison.metrics.items()
    }
    return replace(comparison, verdict=_VERDICTS[figures.effect], metrics=metrics, more_running=None)
