"""The simulated fleet's pages for Prometheus: vLLM's names, and dcgm-exporter's."""

import time
from collections.abc import Iterable

from loadgen.sim.replica import Replica

_STARTED = time.time()
_COUNTERS = {
    "prompt_tokens": "prompt_tokens",
    "generation_tokens": "output_tokens",
    "prefix_cache_queries": "cache_queries",
    "prefix_cache_hits": "cache_hits",
    "num_preemptions": "preemptions",
    "request_success": "requests",
}
_Series = tuple[str, str, str, float]  # family, type, suffix with labels, value


def _page(series: Iterable[_Series]) -> str:
    families: dict[str, list[str]] = {}
    always = [("loadgen_simulated", "gauge", "", 1.0), ("process_start_time_seconds", "gauge", "", _STARTED)]
    for family, kind, rest, value in [*always, *series]:
        families.setdefault(family, [f"# TYPE {family} {kind}"]).append(f"{family}{rest} {value}")
    return "".join(f"{line}\n" for lines in families.values() for line in lines)


def _engine_series(number: int, replica: Replica) -> Iterable[_Series]:
    engine, totals, settings = replica.engine, replica.engine.totals, replica.engine.settings
    model = settings.model.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    labels = f'engine="{number}",model_name="{model}"'
    for name, total in _COUNTERS.items():
        yield f"vllm:{name}_total", "counter", f"{{{labels}}}", totals[total]
    yield "vllm:num_requests_running", "gauge", f"{{{labels}}}", len(engine.running)
    yield "vllm:num_requests_waiting", "gauge", f"{{{labels}}}", len(engine.waiting)
    yield "vllm:kv_cache_usage_perc", "gauge", f"{{{labels}}}", 1 - engine.cache.free / engine.cache.blocks
    histograms = {f"request_{p}_time_seconds": (totals[f"{p}_s"], "requests") for p in ("queue", "prefill", "decode")}
    computed = totals["prompt_tokens"] - totals["cache_hits"] + totals["output_tokens"]
    for name, (amount, count) in (histograms | {"iteration_tokens_total": (computed, "steps")}).items():
        yield f"vllm:{name}", "histogram", f'_bucket{{{labels},le="+Inf"}}', totals[count]
        yield f"vllm:{name}", "histogram", f"_count{{{labels}}}", totals[count]
        yield f"vllm:{name}", "histogram", f"_sum{{{labels}}}", amount
    size = f'block_size="{settings.block_tokens}",kv_cache_size_tokens="{engine.cache.blocks * settings.block_tokens}"'
    yield "vllm:cache_config_info", "gauge", f'{{engine="{number}",enable_prefix_caching="True",{size}}}', 1


def _gpu_series(number: int, replica: Replica) -> Iterable[_Series]:
    settings, (joules, watts, busy) = replica.engine.settings, replica.gpu()
    labels = f'{{gpu="{number}",UUID="GPU-simulated-{number}",modelName="simulated {settings.preset}"}}'
    yield "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "counter", labels, round(joules * 1000)
    yield "DCGM_FI_DEV_POWER_USAGE", "gauge", labels, round(watts, 3)
    yield "DCGM_FI_DEV_ENFORCED_POWER_LIMIT", "gauge", labels, settings.prefill_w
    yield "DCGM_FI_DEV_GPU_UTIL", "gauge", labels, round(busy * 100)
    yield "DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "gauge", labels, 0x40 if settings.throttled else 0
    yield "DCGM_FI_DEV_FB_USED", "gauge", labels, int(settings.memory_bytes * 0.9) >> 20


def engine_page(replicas: dict[int, Replica]) -> str:
    return _page(series for number, replica in replicas.items() for series in _engine_series(number, replica))


def gpu_page(replicas: dict[int, Replica]) -> str:
    return _page(series for number, replica in replicas.items() for series in _gpu_series(number, replica))
