import pytest
from support.command import FIXTURES
from support.streams import recorded

from loadgen.preflight.options import TelemetryOptions
from loadgen.preflight.sources import name_sources
from loadgen.store.samples import ComponentKind
from loadgen.telemetry.prometheus import parse

VLLM_METRICS = {"prompt_tokens", "cache_hits", "kv_usage", "queue_s", "prefill_s", "decode_s", "steps"}
SGLANG_PAGE = """
sglang:num_running_reqs{model_name="m",tp_rank="0",pp_rank="0",priority=""} 3
sglang:num_running_reqs{model_name="m",tp_rank="0",pp_rank="0",priority="1"} 3
sglang:num_running_reqs{model_name="m",tp_rank="1",pp_rank="0",priority=""} 3
sglang:token_usage{model_name="m",tp_rank="0",pp_rank="0"} 0.25
sglang:page_size{model_name="m",tp_rank="0",pp_rank="0"} 64
sglang:prompt_tokens_total{model_name="m",is_streaming="true"} 900
sglang:prompt_tokens_total{model_name="m",is_streaming="false"} 100
sglang:cached_tokens_total{model_name="m",cache_source="device"} 500
sglang:cached_tokens_total{model_name="m",cache_source="host"} 200
"""


def test_old_and_new_names_count_once():
    new = "vllm:prefix_cache_hits_total 5\n"
    old = "vllm:gpu_prefix_cache_hits_total 5\n"
    for page in (new, old, old + new):
        assert parse(page)[0].values == {"cache_hits": 5}


def test_a_value_that_is_no_number_is_left_out():
    assert parse("vllm:num_requests_running 1\nvllm:prompt_tokens_total NaN\n")[0].values == {"running": 1}


@pytest.mark.parametrize(
    ("server", "kind", "metrics"),
    [
        ("vllm-0.28.0", ComponentKind.ENGINE, VLLM_METRICS),
        ("vllm-0.32.0", ComponentKind.ENGINE, VLLM_METRICS),
        ("llamacpp-b9222", ComponentKind.ENGINE, {"computed_tokens", "prefill_s", "decode_s", "running"}),
        ("litellm-1.108.22", ComponentKind.GATEWAY, {"requests", "prompt_tokens", "overhead_s"}),
    ],
)
def test_recorded_pages(server, kind, metrics):
    (reading,) = parse(recorded(FIXTURES / "captures" / server / "metrics_after.response.http").body.decode())
    assert reading.kind is kind
    assert reading.values.keys() >= metrics
    assert reading.values["output_tokens"] > 100
    assert "hashed_api_key" not in repr(reading)


def test_sglang_series_are_counted_once():
    (engine,) = parse(SGLANG_PAGE)
    expected = {"running": 3, "kv_usage": 0.25, "prompt_tokens": 1000, "cache_queries": 1000, "cache_hits": 700}
    assert engine.values.items() >= expected.items()
    assert engine.info.settings == {"block_size": "64"}


@pytest.mark.parametrize(("labels", "chosen"), [("pod=vllm-*", ["0", "1"]), ("gpu=1,2&pod=vllm-*", ["1"])])
def test_dcgm_series_are_chosen_by_pod_or_gpu(labels, chosen):
    (source,) = name_sources(TelemetryOptions(gpu=[f"http://gpus.test:9400#{labels}"])).sources
    pods = ["vllm-0", "vllm-1", "training"]
    page = "".join(f'DCGM_FI_DEV_POWER_USAGE{{gpu="{index}",pod="{pod}"}} 1\n' for index, pod in enumerate(pods))
    assert [reading.component for reading in parse(page, source.only)] == chosen
