"""Which part of the fleet is behind the metrics that got worse."""

import math
from dataclasses import dataclass

from loadgen.analysis.cache.hit_rate import STICKY, stickiness
from loadgen.analysis.comparison.arms import BothArms, by_arm
from loadgen.analysis.comparison.costs.engine import replica_slowness
from loadgen.analysis.comparison.costs.records import CostPairs, CostRecords, samples_of
from loadgen.analysis.comparison.costs.rounds import DECODES, PREFILLS
from loadgen.analysis.comparison.metric import MetricName, Metrics, Verdict
from loadgen.analysis.comparison.result import Cause
from loadgen.store.records import known

_TRAFFIC_TIMES = (MetricName.TTFT_P50, MetricName.TPOT_P50, MetricName.CALL_MEAN)


@dataclass(frozen=True)
class SlowReplica:
    name: str
    ratio: float  # of its times to those of the base's slowest
    others_ratio: float  # of the fastest one's to those of the base's fastest


def slow_replica(pairs: CostPairs, metrics: Metrics) -> SlowReplica | None:
    """None unless the new arm's slowest replica got worse, and by much more than its fastest."""
    slowest = metrics.get(MetricName.SLOWEST_REPLICA)
    if not (slowest and slowest.ratio and slowest.tolerance and slowest.ratio > 1 + slowest.tolerance):
        return None
    samples = by_arm(pairs).map(samples_of)
    slowness = samples.map(lambda arm: replica_slowness(arm, samples.base).groupby("replica")["value"].mean())
    fastest_change = slowness.new.min() - slowness.base.min()
    if fastest_change > math.log(slowest.ratio) / 2:
        return None
    return SlowReplica(str(slowness.new.idxmax()), slowest.ratio, math.exp(fastest_change))


def added_s(metrics: Metrics, name: MetricName) -> float:
    """0 for a time that is not known."""
    metric = metrics.get(name)
    return 0.0 if not metric or metric.base is None or metric.new is None else metric.new - metric.base


def is_sticky(trials: list[CostRecords]) -> bool:
    return all((known(stickiness(trial.all_calls).share) or 1) >= STICKY for trial in trials)


def _why_hits_fell(pairs: CostPairs) -> Cause:
    sticky = by_arm(pairs).map(is_sticky)
    return Cause.ROUTING if sticky == BothArms(True, False) else Cause.PREFIX_CACHING


def _why_cached_calls_wait(metrics: Metrics) -> Cause:
    is_mostly_gateway = added_s(metrics, MetricName.GATEWAY_TIME) > added_s(metrics, MetricName.CACHED_TTFT) / 2
    return Cause.GATEWAY if is_mostly_gateway else Cause.FRONT_END


def _cache_causes(pairs: CostPairs, worse: set[MetricName]) -> list[Cause]:
    if MetricName.CACHE_REUSE in worse:
        return [Cause.PREFIX_CACHING]
    if MetricName.CACHE_SIZE in worse:
        return [Cause.CACHE_SIZE]
    return [_why_hits_fell(pairs)] if MetricName.CACHE_HIT_RATE in worse else []


def _speed_causes(pairs: CostPairs, metrics: Metrics, worse: set[MetricName]) -> list[Cause]:
    causes = []
    if worse & set(DECODES.values()):
        causes.append(Cause.DECODE)
    if worse & set(PREFILLS.values()):
        causes.append(Cause.PREFILL)
    if MetricName.CACHED_TTFT in worse and MetricName.CACHE_REUSE not in worse:
        causes.append(_why_cached_calls_wait(metrics))
    if (causes or MetricName.SLOWEST_REPLICA in worse) and slow_replica(pairs, metrics):
        return [Cause.SLOW_REPLICA, *(cause for cause in causes if cause is Cause.GATEWAY)]
    return causes


def _leaning_causes(pairs: CostPairs, metrics: Metrics) -> list[Cause]:
    """The traffic may settle first. Its cause is then any cost whose estimate is beyond the tolerance."""
    beyond = {
        name
        for name, metric in metrics.items()
        if metric.ratio and metric.tolerance and not metric.points and metric.ratio > 1 + metric.tolerance
    }
    return _speed_causes(pairs, metrics, beyond) or [Cause.SCHEDULING]


def causes_of(pairs: CostPairs, metrics: Metrics) -> list[Cause]:
    worse = {name for name, metric in metrics.items() if metric.gates and metric.verdict == Verdict.REGRESSION}
    causes = _cache_causes(pairs, worse) + _speed_causes(pairs, metrics, worse)
    if MetricName.BATCH_REACHED in worse:
        causes.append(Cause.BATCH_LIMIT)
    if MetricName.FAILURE_RATE in worse:
        causes.append(Cause.FAILURES)
    if MetricName.STALL_RATE in worse:
        causes.append(Cause.STALLS)
    if not causes and worse & {*_TRAFFIC_TIMES, MetricName.SLOWEST_REPLICA}:
        return _leaning_causes(pairs, metrics)
    return causes
