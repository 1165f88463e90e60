"""The simulated engines' page for Prometheus, under the names of vLLM, of Ray Serve or of SGLang."""

from collections.abc import Iterator, Mapping

from loadgen.sim.page import Labels, Series, histogram, render_page
from loadgen.twin.engine import Engine
from loadgen.twin.replica import Replica


def _vllm_counters(engine: Engine) -> dict[str, float]:
    settings = engine.settings
    totals = engine.totals
    counters = {
        "prompt_tokens": totals.prompt_tokens,
        "generation_tokens": totals.output_tokens,
        "num_preemptions": totals.preemptions,
        "request_success": totals.requests,
    }
    if settings.metric_names == "vllm-0.8":  # it counted blocks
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


def _vllm_series(number: int, engine: Engine) -> Iterator[Series]:
    settings = engine.settings
    totals = engine.totals
    labels: Labels = {"engine": number, "model_name": settings.model}
    for name, count in _vllm_counters(engine).items():
        yield Series(f"vllm:{name}_total", "counter", count, labels)
    yield Series("vllm:num_requests_running", "gauge", len(engine.running), labels)
    yield Series("vllm:num_requests_waiting", "gauge", len(engine.waiting), labels)
    yield Series("vllm:kv_cache_usage_perc", "gauge", engine.cache.used_share, labels)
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
        "kv_cache_size_tokens": engine.cache.blocks * settings.block_tokens,
    }
    yield Series("vllm:cache_config_info", "gauge", 1, config)


def _ray_series(number: int, engine: Engine) -> Iterator[Series]:
    """Each of Ray Serve's replicas calls its own engine 0."""
    for series in _vllm_series(number, engine):
        labels = {**series.labels, "engine": 0, "ReplicaId": f"r{number}"}
        yield series._replace(family=f"ray_{series.family}", labels=labels)


def _sglang_counter(name: str, value: float, labels: Labels) -> Series:
    return Series(f"sglang:{name}_total", "counter", value, labels)


def _sglang_series(number: int, engine: Engine) -> Iterator[Series]:
    """A counter appears only once it has moved. The replicas of one page are data-parallel schedulers."""
    totals = engine.totals
    scheduler: Labels = {"model_name": engine.settings.model, "dp_rank": number, "tp_rank": 0}
    yield Series("sglang:num_running_reqs", "gauge", len(engine.running), scheduler)
    yield Series("sglang:num_queue_reqs", "gauge", len(engine.waiting), scheduler)
    yield Series("sglang:token_usage", "gauge", engine.cache.used_share, scheduler)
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
_SERIES_OF_ENGINE = {"vllm": _vllm_series, "vllm-0.8": _vllm_series, "ray": _ray_series, "sglang": _sglang_series}


def engine_page(replicas: Mapping[int, Replica]) -> str:
    series: list[Series] = []
    for number, replica in replicas.items():
        series_of_engine = _SERIES_OF_ENGINE[replica.engine.settings.metric_names]
        series += series_of_engine(number, replica.engine)
    return render_page(series)
