"""vLLM's /metrics page."""

from prometheus_client.samples import Sample

from loadgen.servers.vllm import SERVER


def test_each_engine_is_read_apart_and_summed_over_its_other_labels():
    first, second = SERVER.read_metrics(
        [
            Sample("vllm:request_success_total", {"engine": "0", "finished_reason": "stop"}, 2),
            Sample("vllm:request_success_total", {"engine": "0", "finished_reason": "length"}, 3),
            Sample("vllm:cache_config_info", {"engine": "0", "ReplicaId": "r", "block_size": "16", "x": "None"}, 1),
        ]
    )
    assert first.values == {"requests": 5}
    assert second.index == "r/0"
    assert second.settings == {"block_size": "16"}


def test_cached_tokens_can_come_from_the_sources_of_prompt_tokens():
    sources = {"local_compute": 1, "local_cache_hit": 20, "external_kv_transfer": 300}
    series = [Sample("vllm:prompt_tokens_by_source_total", {"source": name}, n) for name, n in sources.items()]
    assert SERVER.read_metrics(series)[0].values == {"external_hits": 300, "cached_tokens": 320}


def test_ray_serves_names_are_restored_and_no_counter_is_read_twice():
    page = "ray_vllm_prompt_tokens 1\nray_vllm_generation_tokens 2\nray_vllm_generation_tokens_total 2\n"
    assert SERVER.restore_names(page) == "vllm:prompt_tokens_total 1\n# 2\nvllm:generation_tokens_total 2\n"
