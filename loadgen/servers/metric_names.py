"""Our names for what engines, gateways and GPUs export. Where several are listed, the first one present counts."""

# TRANSITIONAL: the whole module. Servers have their own names now, and those of DCGM belong in telemetry/.

ENGINE = {
    "running": ("vllm:num_requests_running", "sglang:num_running_reqs", "llamacpp:requests_processing"),
    "waiting": ("vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred"),
    "kv_usage": (
        "vllm:kv_cache_usage_perc",
        "vllm:gpu_cache_usage_perc",
        "sglang:token_usage",
        "llamacpp:kv_cache_usage_ratio",
    ),
    "prompt_tokens": ("vllm:prompt_tokens_total", "sglang:prompt_tokens_total"),
    "computed_tokens": ("llamacpp:prompt_tokens_total",),  # llama.cpp leaves cached tokens out
    "output_tokens": (
        "vllm:generation_tokens_total",
        "sglang:generation_tokens_total",
        "llamacpp:tokens_predicted_total",
    ),
    "cache_queries": (
        "vllm:prefix_cache_queries_total",
        "vllm:gpu_prefix_cache_queries_total",
        "vllm:gpu_prefix_cache_queries",
        "sglang:prompt_tokens_total",
    ),
    "cache_hits": (
        "vllm:prefix_cache_hits_total",
        "vllm:gpu_prefix_cache_hits_total",
        "vllm:gpu_prefix_cache_hits",
        "sglang:cached_tokens_total",
    ),
    # vLLM's `cache_hits` are the GPU's alone. These are from a KV connector: offload, LMCache, or a prefill engine.
    "external_hits": ("vllm:external_prefix_cache_hits_total", "lmcache:num_hit_tokens_total"),
    "cached_tokens": ("vllm:prompt_tokens_cached_total",),  # from every tier
    "kv_transfers": ("vllm:nixl_xfer_time_seconds_count", "vllm:nixl_bytes_transferred_count"),
    "drafts": ("vllm:spec_decode_num_drafts_total",),
    "draft_tokens": ("vllm:spec_decode_num_draft_tokens_total",),
    "accepted_tokens": ("vllm:spec_decode_num_accepted_tokens_total",),
    "accept_length": ("sglang:spec_accept_length",),
    "preemptions": ("vllm:num_preemptions_total", "sglang:num_retracted_requests_total"),
    "requests": ("vllm:request_success_total", "sglang:num_requests_total"),
    "steps": ("vllm:iteration_tokens_total_count", "llamacpp:n_decode_total"),
    # Request-seconds: they overlap between calls, and move only when a call finishes.
    "queue_s": ("vllm:request_queue_time_seconds_sum", "sglang:queue_time_seconds_sum"),
    "prefill_s": ("vllm:request_prefill_time_seconds_sum", "llamacpp:prompt_seconds_total"),
    "decode_s": ("vllm:request_decode_time_seconds_sum", "llamacpp:tokens_predicted_seconds_total"),
    "first_token_s": ("vllm:time_to_first_token_seconds_sum", "sglang:time_to_first_token_seconds_sum"),
    "first_tokens": ("vllm:time_to_first_token_seconds_count", "sglang:time_to_first_token_seconds_count"),
    "request_s": ("vllm:e2e_request_latency_seconds_sum", "sglang:e2e_request_latency_seconds_sum"),
    "gap_s": ("vllm:inter_token_latency_seconds_sum", "vllm:time_per_output_token_seconds_sum"),
    "gaps": ("vllm:inter_token_latency_seconds_count", "vllm:time_per_output_token_seconds_count"),
}

GATEWAY = {
    "running": ("litellm_in_flight_requests",),
    "requests": ("litellm_proxy_total_requests_metric_total",),
    "failures": ("litellm_proxy_failed_requests_metric_total",),
    "cooldowns": ("litellm_deployment_cooled_down_total",),
    "prompt_tokens": ("litellm_input_tokens_metric_total",),
    "output_tokens": ("litellm_output_tokens_metric_total",),
    "overhead_s": ("litellm_overhead_latency_metric_sum",),
}

GPU = {
    "power_w": ("DCGM_FI_DEV_POWER_USAGE",),
    "energy_j": ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",),
    "memory_bytes": ("DCGM_FI_DEV_FB_USED",),
    "utilisation": ("DCGM_FI_DEV_GPU_UTIL",),
    "sm_clock_mhz": ("DCGM_FI_DEV_SM_CLOCK",),
    "memory_clock_mhz": ("DCGM_FI_DEV_MEM_CLOCK",),
    "temperature_c": ("DCGM_FI_DEV_GPU_TEMP",),
    "throttle_reasons": ("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"),
    "power_limit_w": ("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", "DCGM_FI_DEV_POWER_MGMT_LIMIT"),
}
# DCGM counts in millijoules, mebibytes and percent.
GPU_UNITS = {"energy_j": 1e-3, "memory_bytes": 1 << 20, "utilisation": 0.01}

# Series that are read by the value of a label.
PROMPT_TOKENS_BY_SOURCE = "vllm:prompt_tokens_by_source_total"
SGLANG_CACHED_TOKENS = "sglang:cached_tokens_total"
SGLANG_FORWARD_SECONDS = "sglang:forward_execution_seconds_total"

CACHE_CONFIG = "vllm:cache_config_info"
SGLANG_SETTINGS = {"block_size": ("sglang:page_size",), "kv_cache_size_tokens": ("sglang:max_total_num_tokens",)}
PROCESS_START = "process_start_time_seconds"
SIMULATED = "loadgen_simulated"
