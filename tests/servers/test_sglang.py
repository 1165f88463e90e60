"""SGLang's /metrics page."""

from prometheus_client.samples import Sample

from loadgen.servers.sglang import SERVER


def read(name, label, values):
    (metrics,) = SERVER.read_metrics([Sample(name, {label: key}, value) for key, value in values.items()])
    return metrics.values


def test_each_scheduler_counts_once_however_many_ranks_repeat_it():
    ranks = [("0", "0"), ("0", "1"), ("1", "2"), ("1", "3")]
    labels = [{"dp_rank": dp_rank, "tp_rank": tp_rank} for dp_rank, tp_rank in ranks]
    running = [Sample("sglang:num_running_reqs", rank, 3) for rank in labels]
    usage = [Sample("sglang:token_usage", rank, 0.5) for rank in labels]
    (metrics,) = SERVER.read_metrics(running + usage)
    assert metrics.schedulers == 2
    assert metrics.values["running"] == 6
    assert metrics.values["kv_usage"] == 0.5
    assert metrics.values["output_tokens"] == 0  # it has not moved yet


def test_hits_beyond_the_gpu_are_external():
    values = read("sglang:cached_tokens_total", "cache_source", {"device": 1, "host": 20, "storage_file": 300})
    assert values["cached_tokens"] == 321
    assert values["external_hits"] == 320


def test_gpu_time_by_the_mode_of_each_forward_pass():
    seconds = {"forward_extend": 1, "forward_decode": 20, "target_verify": 300, "mixed": 4000, "idle": 50000}
    values = read("sglang:forward_execution_seconds_total", "category", seconds)
    assert values["gpu_prefill_s"] == 1
    assert values["gpu_decode_s"] == 320
    assert values["gpu_mixed_s"] == 4000
