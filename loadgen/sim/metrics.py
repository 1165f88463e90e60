"""The simulated engines' page for Prometheus, under the names of vLLM, of Ray Serve or of SGLang."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from loadgen.sim.page import Labels, Series, histogram, render_page
from loadgen.twin.engine import Engine
from loadgen.twin.replica import Replica


def _vllm_counters(engine: Engine, counts_blocks: bool) -> dict[str, float]:
    settings = engine.settings
    totals = engine.totals
    counters = {
        "prompt_tokens": totals.prompt_tokens,
        "generation_tokens": totals.output_tokens,
        "num_preemptions": totals.preemptions,
        "request_success": totals.requests,
    }
    if counts_blocks:
        counters["gpu_prefix_cache_queries"] = totals.cache_queries // settings.block_tokens
        counters["gpu_prefix_cache_hits"] = totals.cache_hits // settings.block_tokens
        return counters
    counters["prefix_cache_queries"] = totals.cache_queries
    counters["prefix_cache_hits"] = totals.cache_hits
    counters["external_prefix_cache_hits"] = totals.external_hits
    if settings.speculation:
        counters["spec_decode_num_drafts"] = totals.drafts
        counters["spec_decode_num_draft_tokens"] = totals.draft_tokens
        counters["spec_decode_num_accepted_tokens"] = totals.accepted_tokens
    return counters


def _vllm_series(number: int, replica: Replica, counts_blocks: bool = False) -> Iterator[Series]:
    """vLLM 0.8 counted its cache's queries and hits in blocks."""
    engine = replica.engine
    cache = engine.scheduler.memory.gpu
    settings = engine.settings
    totals = engine.totals
    labels: Labels = {"engine": number, "model_name": settings.model}
    for name, count in _vllm_counters(engine, counts_blocks).items():
        yield Series(f"vllm:{name}_total", "counter", count, labels)
    yield Series("vllm:num_requests_running", "gauge", len(engine.scheduler.running), labels)
    yield Series("vllm:num_requests_waiting", "gauge", replica.waiting_calls, labels)
    yield Series("vllm:kv_cache_usage_perc", "gauge", cache.used_share, labels)
    yield from histogram("vllm:request_queue_time_seconds", totals.request_queue_s, totals.requests, labels)
    yield from histogram("vllm:request_prefill_time_seconds", totals.request_prefill_s, totals.requests, labels)
    yield from histogram("vllm:request_decode_time_seconds", totals.request_decode_s, totals.requests, labels)
    yield from histogram("vllm:time_to_first_token_seconds", totals.first_token_s, totals.first_tokens, labels)
    computed_tokens = totals.prompt_tokens - totals.cache_hits - totals.external_hits + totals.output_tokens
    yield from histogram("vllm:iteration_tokens_total", computed_tokens, totals.steps, labels)
    if settings.prefill_replicas:  # both roles export it, and it moves on the engine that pulls
        transfers = totals.first_tokens if number < settings.replicas else 0
        yield from histogram("vllm:nixl_xfer_time_seconds", 0.0, transfers, labels)
    config = {
        "engine": number,
        "enable_prefix_caching": settings.prefix_caching,
        "block_size": settings.block_tokens,
        "kv_cache_size_tokens": cache.blocks * settings.block_tokens,
    }
    yield Series("vllm:cache_config_info", "gauge", 1, config)


def _ray_series(number: int, replica: Replica) -> Iterator[Series]:
    """Each of Ray Serve's replicas calls its own engine 0."""
    for series in _vllm_series(number, replica):
        labels = {**series.labels, "engine": 0, "ReplicaId": f"r{number}"}
        yield series._replace(family=f"ray_{series.family}", labels=labels)


def _sglang_counter(name: str, value: float, labels: Labels) -> Series:
    return Series(f"sglang:{name}_total", "counter", value, labels)


def _sglang_series(number: int, replica: Replica) -> Iterator[Series]:
    """A counter appears only once it has moved. The replicas of one page are data-parallel schedulers."""
    engine = replica.engine
    totals = engine.totals
    scheduler: Labels = {"model_name": engine.settings.model, "dp_rank": number, "tp_rank": 0}
    yield Series("sglang:num_running_reqs", "gauge", len(engine.scheduler.running), scheduler)
    yield Series("sglang:num_queue_reqs", "gauge", replica.waiting_calls, scheduler)
    yield Series("sglang:token_usage", "gauge", engine.scheduler.memory.gpu.used_share, scheduler)
    yield Series("sglang:page_size", "gauge", engine.settings.block_tokens, scheduler)
    counters = [
        _sglang_counter("prompt_tokens", totals.prompt_tokens, scheduler),
        _sglang_counter("generation_tokens", totals.output_tokens, scheduler),
        _sglang_counter("num_requests", totals.requests, scheduler),
        _sglang_counter("cached_tokens", totals.cache_hits, scheduler | {"cache_source": "device"}),
        _sglang_counter("cached_tokens", totals.external_hits, scheduler | {"cache_source": "host"}),
        _sglang_counter("num_retracted_requests", totals.preemptions, scheduler),
        _sglang_counter("forward_execution_seconds", totals.gpu_prefill_s, scheduler | {"category": "extend"}),
        _sglang_counter("forward_execution_seconds", totals.gpu_decode_s, scheduler | {"category": "decode"}),
    ]
    yield from (counter for counter in counters if counter.value)


# By the setting `metric_names`
_SERIES_OF_REPLICA: dict[str, Callable[[int, Replica], Iterator[Series]]] = {
    "vllm": _vllm_series,
    "vllm-0.8": partial(_vllm_series, counts_blocks=True),
    "ray": _ray_series,
    "sglang": _sglang_series,
}


def engine_page(replicas: Mapping[int, Replica], metric_names: str) -> str:
    series: list[Series] = []
    for number, replica in replicas.items():
        series += _SERIES_OF_REPLICA[metric_names](number, replica)
    return render_page(series)
