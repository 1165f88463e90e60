"""The simulated engines' page for Prometheus, under the names of vLLM, of Ray Serve or of SGLang."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from loadgen.sim.replica import Replica
from loadgen.twin.engine import Engine

_STARTED = time.time()


class Series(NamedTuple):
    family: str
    kind: str
    value: float
    labels: dict[str, object]
    suffix: str = ""


def _escaped(value: object) -> str:
    return str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def page(series: Iterable[Series]) -> str:
    families: dict[str, list[str]] = {}
    always = [
        Series("loadgen_simulated", "gauge", 1.0, {}),
        Series("process_start_time_seconds", "gauge", _STARTED, {}),
    ]
    for each in [*always, *series]:
        labels = ",".join(f'{name}="{_escaped(value)}"' for name, value in each.labels.items())
        line = each.family + each.suffix + (f"{{{labels}}}" if labels else "") + f" {each.value}"
        families.setdefault(each.family, [f"# TYPE {each.family} {each.kind}"]).append(line)
    return "".join(f"{line}\n" for lines in families.values() for line in lines)


def _histogram(family: str, amount: float, count: float, labels: dict[str, object]) -> Iterator[Series]:
    yield Series(family, "histogram", count, labels | {"le": "+Inf"}, "_bucket")
    yield Series(family, "histogram", count, labels, "_count")
    yield Series(family, "histogram", amount, labels, "_sum")


def _vllm_counters(engine: Engine) -> dict[str, float]:
    settings, totals = engine.settings, engine.totals
    counters = {
        "prompt_tokens": totals["prompt_tokens"],
        "generation_tokens": totals["output_tokens"],
        "num_preemptions": totals["preemptions"],
        "request_success": totals["requests"],
    }
    if settings.metric_names == "vllm-0.8":  # it counted blocks
        counters["gpu_prefix_cache_queries"] = totals["cache_queries"] // settings.block_tokens
        counters["gpu_prefix_cache_hits"] = totals["cache_hits"] // settings.block_tokens
        return counters
    counters["prefix_cache_queries"] = totals["cache_queries"]
    counters["prefix_cache_hits"] = totals["cache_hits"]
    counters["external_prefix_cache_hits"] = totals["external_hits"]
    if settings.speculation:
        counters["spec_decode_num_drafts"] = totals["drafts"]
        counters["spec_decode_num_draft_tokens"] = totals["draft_tokens"]
        counters["spec_decode_num_accepted_tokens"] = totals["accepted_tokens"]
    return counters


def _vllm_series(number: int, engine: Engine) -> Iterator[Series]:
    settings, totals = engine.settings, engine.totals
    labels: dict[str, object] = {"engine": number, "model_name": settings.model}
    for name, count in _vllm_counters(engine).items():
        yield Series(f"vllm:{name}_total", "counter", count, labels)
    yield Series("vllm:num_requests_running", "gauge", len(engine.running), labels)
    yield Series("vllm:num_requests_waiting", "gauge", len(engine.waiting), labels)
    yield Series("vllm:kv_cache_usage_perc", "gauge", 1 - engine.cache.free / engine.cache.blocks, labels)
    for phase in ("queue", "prefill", "decode"):
        yield from _histogram(f"vllm:request_{phase}_time_seconds", totals[f"{phase}_s"], totals["requests"], labels)
    yield from _histogram("vllm:time_to_first_token_seconds", totals["first_token_s"], totals["first_tokens"], labels)
    computed = totals["prompt_tokens"] - totals["cache_hits"] - totals["external_hits"] + totals["output_tokens"]
    yield from _histogram("vllm:iteration_tokens_total", computed, totals["steps"], labels)
    if settings.prefill_replicas:  # both roles export it, and it moves on the engine that pulls
        transfers = totals["first_tokens"] if number < settings.replicas else 0
        yield from _histogram("vllm:nixl_xfer_time_seconds", 0.0, transfers, labels)
    config = {
        "engine": number,
        "enable_prefix_caching": settings.prefix_caching,
        "block_size": settings.block_tokens,
        "kv_cache_size_tokens": engine.cache.blocks * settings.block_tokens,
    }
    yield Series("vllm:cache_config_info", "gauge", 1, dict(config))


def _ray_series(number: int, engine: Engine) -> Iterator[Series]:
    """Each of Ray Serve's replicas calls its own engine 0."""
    for each in _vllm_series(number, engine):
        labels = each.labels | {"engine": 0, "ReplicaId": f"r{number}"}
        yield each._replace(family=f"ray_{each.family}", labels=labels)


def _sglang_series(number: int, engine: Engine) -> Iterator[Series]:
    """A counter appears only once it has moved. The replicas of one page are data-parallel schedulers."""
    totals = engine.totals
    server: dict[str, object] = {"model_name": engine.settings.model}
    scheduler = server | {"dp_rank": number, "tp_rank": 0}
    yield Series("sglang:num_running_reqs", "gauge", len(engine.running), scheduler)
    yield Series("sglang:num_queue_reqs", "gauge", len(engine.waiting), scheduler)
    yield Series("sglang:token_usage", "gauge", 1 - engine.cache.free / engine.cache.blocks, scheduler)
    yield Series("sglang:page_size", "gauge", engine.settings.block_tokens, scheduler)
    counters = [
        ("prompt_tokens", totals["prompt_tokens"], scheduler),
        ("generation_tokens", totals["output_tokens"], scheduler),
        ("num_requests", totals["requests"], scheduler),
        ("cached_tokens", totals["cache_hits"], scheduler | {"cache_source": "device"}),
        ("cached_tokens", totals["external_hits"], scheduler | {"cache_source": "host"}),
        ("num_retracted_requests", totals["preemptions"], scheduler),
        ("forward_execution_seconds", totals["prefill_seconds"], scheduler | {"category": "extend"}),
        ("forward_execution_seconds", totals["decode_seconds"], scheduler | {"category": "decode"}),
    ]
    yield from (Series(f"sglang:{name}_total", "counter", count, labels) for name, count, labels in counters if count)


_NAMINGS = {"vllm": _vllm_series, "vllm-0.8": _vllm_series, "ray": _ray_series, "sglang": _sglang_series}


def engine_page(replicas: dict[int, Replica]) -> str:
    engines = {number: replica.engine for number, replica in replicas.items()}
    return page(each for n, engine in engines.items() for each in _NAMINGS[engine.settings.metric_names](n, engine))
