"""Pages that give the same figures under other names and labels."""

import pytest

from loadgen.telemetry.prometheus import parse


@pytest.mark.parametrize(
    "page",
    [
        "vllm:prompt_tokens_cached_total 95\nvllm:external_prefix_cache_hits_total 68\n",
        'vllm:prompt_tokens_by_source_total{source="local_cache_hit"} 27\n'
        'vllm:prompt_tokens_by_source_total{source="local_compute"} 5\n'
        'vllm:prompt_tokens_by_source_total{source="external_kv_transfer"} 68\n',
        'sglang:cached_tokens_total{cache_source="device"} 27\nsglang:cached_tokens_total{cache_source="host"} 68\n',
    ],
)
def test_case_32_each_way_of_exporting_tiers(page):
    (engine,) = parse(page)
    assert engine.values["cached_tokens"] == 95
    assert engine.values["external_hits"] == 68


@pytest.mark.parametrize(("exported", "asked"), [("hostname", "Hostname"), ("Hostname", "hostname")])
def test_case_36_a_host_is_chosen_by_either_spelling(exported, asked):
    page = "".join(f'DCGM_FI_DEV_POWER_USAGE{{UUID="{host}",{exported}="{host}"}} 100\n' for host in "ab")
    assert [gpu.info.host for gpu in parse(page, {asked: ["b"]})] == ["b"]


def test_case_50_ray_may_give_a_counter_twice_and_without_a_colon():
    names = ("prompt_tokens", "prompt_tokens_total", "generation_tokens")
    (engine,) = parse("".join(f'ray_vllm_{name}{{ReplicaId="a"}} 7\n' for name in names))
    assert engine.values == {"prompt_tokens": 7, "output_tokens": 7}
