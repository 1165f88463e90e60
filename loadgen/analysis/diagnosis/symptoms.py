"""How hard each resource was pressed in one run. None stands for what could not be measured."""

from dataclasses import dataclass

import pandas as pd

from loadgen.analysis.cache.causes import Cause
from loadgen.analysis.cache.misses import TokenSource
from loadgen.analysis.fleet.component_figures import ComponentFigures
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.gpu.decode_model import DecodeModelFigures
from loadgen.analysis.stats.figures import Figure
from loadgen.analysis.summary_record import Summary
from loadgen.analysis.window import Window
from loadgen.protocols.outcome import LOAD_SHEDDING, Outcome
from loadgen.store.records import known

_LEAST_QUEUED_SAMPLES = 5
_MOSTLY_FULL = 0.9  # of the samples with a queue


@dataclass(frozen=True)
class GatewaySymptoms:
    overhead_s: float | None  # the mean of what it reported, over all measured calls
    first_attempt_overhead_s: float | None  # the same over good first attempts, which two arms have in common
    refused_calls: int  # as overloaded or rate limited


@dataclass(frozen=True)
class CacheSymptoms:
    caching_off: bool
    affinity_asked: bool  # we sent a session header
    stickiness: float | None
    ideal_hit_rate: float | None
    prompt_tokens: float | None
    tokens: dict[Cause, float]  # the prompt tokens, under the causes that are known
    tokens_from: TokenSource
    rewritten_by: dict[str, float]

    def count(self, cause: Cause) -> float:
        return self.tokens.get(cause, 0)

    @property
    def computed_tokens(self) -> float:
        """The misses, of every known cause."""
        return sum(self.tokens.values()) - self.count(Cause.HIT)

    def share_of_prompts(self, cause: Cause) -> float | None:
        return _per(self.tokens.get(cause), self.prompt_tokens)


@dataclass(frozen=True)
class EngineSymptoms:
    """From /metrics. An engine that does not give a metric counts as 0."""

    sampled: bool
    preemptions: float  # of all the engines
    peak_waiting: float  # requests, at the worst engine
    peak_kv_usage: float  # 0 to 1, at the worst engine
    queue_s: float | None  # request-seconds
    queue_s_per_call: float | None
    batch_limit: int | None  # the batch that an engine stayed at, and never passed, whenever calls were queued


@dataclass(frozen=True)
class GpuSymptoms:
    prefill_share: Figure  # of busy time
    prefill_s_per_call: float | None
    prefill_s_per_token: float | None  # of those that were computed
    decode_models: list[DecodeModelFigures]  # of the replicas that have one
    decode_steps: list[list[float]]  # their data: rows of batch size, context tokens, seconds and steps


@dataclass(frozen=True)
class Diagnosis:
    calls: int  # measured
    usual_ttft_s: float | None  # the mean, or the median where some calls got no token
    stalled_share: float  # of the window
    stalled_request_s: float  # that calls spent waiting in stalls
    busiest_replica_share: float | None  # of the output tokens, or else of the calls
    gateway: GatewaySymptoms
    cache: CacheSymptoms
    engines: EngineSymptoms
    gpu: GpuSymptoms


def _per(amount: float | None, count: float | None) -> float | None:
    return amount / count if amount is not None and count else None


def _first_attempts(measured: pd.DataFrame) -> pd.DataFrame:
    """Those that failed have no values."""
    first = measured.drop_duplicates(["session", "agent", "call"])
    return first[["gateway_s", "prompt_tokens", "cached_tokens"]].where(first["outcome"] == Outcome.OK, axis="index")


def _gateway(summary: Summary, measured: pd.DataFrame, first_attempts: pd.DataFrame) -> GatewaySymptoms:
    failures = summary.calls.failures
    return GatewaySymptoms(
        overhead_s=known(float(measured["gateway_s"].mean())),
        first_attempt_overhead_s=known(float(first_attempts["gateway_s"].mean())),
        refused_calls=sum(failures[kind].count for kind in LOAD_SHEDDING if kind in failures),
    )


def _cache(summary: Summary) -> CacheSymptoms:
    cache = summary.cache
    counts = {cause: known(count) for cause, count in cache.tokens.items()}
    return CacheSymptoms(
        caching_off=summary.traits.prefix_caching is False,
        affinity_asked=summary.load.affinity,
        stickiness=known(cache.stickiness),
        ideal_hit_rate=known(cache.ideal_hit_rate),
        prompt_tokens=known(summary.plan.prompt_tokens.actual),
        tokens={cause: count for cause, count in counts.items() if count is not None},
        tokens_from=cache.tokens_from,
        rewritten_by=cache.rewritten_by,
    )


def _peak(engines: list[ComponentFigures], gauge: str) -> float:
    return max((known(engine.gauge(gauge).max) or 0 for engine in engines), default=0)


def _batch_limit(engine: ComponentMetrics, window: Window) -> int | None:
    running = engine.within("running", window.start_s, window.end_s)
    waiting = engine.within("waiting", window.start_s, window.end_s)
    if len(running) != len(waiting) or (waiting > 0).sum() < _LEAST_QUEUED_SAMPLES:
        return None
    is_full = running[waiting > 0] == running.max()
    return int(running.max()) if is_full.mean() >= _MOSTLY_FULL else None


def _engines(summary: Summary, engines: list[ComponentMetrics]) -> EngineSymptoms:
    limits = [_batch_limit(engine, summary.window) for engine in engines]
    queue_s = known(summary.split.request_time.queue_s)
    return EngineSymptoms(
        sampled=bool(summary.engines),
        preemptions=sum(known(engine.increase("preemptions")) or 0 for engine in summary.engines),
        peak_waiting=_peak(summary.engines, "waiting"),
        peak_kv_usage=_peak(summary.engines, "kv_usage"),
        queue_s=queue_s,
        queue_s_per_call=_per(queue_s, summary.calls.ok),
        batch_limit=max(filter(None, limits), default=None),
    )


def _gpu(summary: Summary, first_attempts: pd.DataFrame) -> GpuSymptoms:
    prefill_s = known(summary.split.gpu_time.prefill_s)
    computed_tokens = float((first_attempts["prompt_tokens"] - first_attempts["cached_tokens"]).sum())
    replicas = summary.replicas.values()
    return GpuSymptoms(
        prefill_share=summary.split.gpu_time.prefill_share,
        prefill_s_per_call=_per(prefill_s, summary.calls.ok),
        prefill_s_per_token=_per(prefill_s, computed_tokens),
        decode_models=[replica.decode_model for replica in replicas if replica.decode_model],
        decode_steps=[row for replica in replicas for row in replica.decode_steps or []],
    )


def _busiest_replica_share(summary: Summary) -> float | None:
    by_engine = [known(engine.increase("output_tokens")) for engine in summary.engines]
    work = [tokens for tokens in by_engine if tokens is not None]
    if len(work) < max(2, len(by_engine)):
        work = [replica.calls for replica in summary.replicas.values()]
    return _per(max(work), sum(work)) if len(work) > 1 else None


def diagnose(summary: Summary, calls: pd.DataFrame, engines: list[ComponentMetrics]) -> Diagnosis:
    columns = ["session", "agent", "call", "outcome", "gateway_s", "prompt_tokens", "cached_tokens"]
    measured = calls.loc[calls["measured"], columns]
    first_attempts = _first_attempts(measured)
    ttft_s = summary.latency.ttft_s
    return Diagnosis(
        calls=summary.calls.total,
        usual_ttft_s=known(ttft_s.mean) or known(ttft_s.p50),
        stalled_share=summary.stalls.share,
        stalled_request_s=sum(stall.seconds * stall.calls for stall in summary.stalls.longest),
        busiest_replica_share=_busiest_replica_share(summary),
        gateway=_gateway(summary, measured, first_attempts),
        cache=_cache(summary),
        engines=_engines(summary, engines),
        gpu=_gpu(summary, first_attempts),
    )
