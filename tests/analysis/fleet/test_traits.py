"""Engines as production fleets configure them."""

import pytest
from support.command import run
from support.virtual import Load, analysed

from loadgen.telemetry.prometheus import parse

QUICK = ("demo", "--sessions", 16, "--max-idle", "20ms", "--set", "subagents=null")


def simulated(*flags, **settings):
    settings = {"cost_scale": 0.03, "replicas": 1} | settings
    return run(*QUICK, *flags, *(f"--sim={name}={value}" for name, value in settings.items()))


def kinds(summary):
    return {finding["kind"] for finding in summary["findings"]}


def test_case_32_hits_from_every_tier_count():
    result = simulated(kv_tokens="30k", offload_tokens="2M", report_cached="false")
    cache = result.summary["cache"]
    assert cache["server_hit_rate"] == pytest.approx(cache["ideal_hit_rate"], abs=0.03)
    assert cache["gpu_hit_rate"] + cache["external_hit_rate"] == pytest.approx(cache["server_hit_rate"])
    assert cache["external_hit_rate"] > 0.1 and "from other tiers" in result.stdout
    assert not kinds(result.summary) & {"unknown_loss", "eviction", "affinity"}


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
    assert (engine.values["cached_tokens"], engine.values["external_hits"]) == (95, 68)


@pytest.mark.parametrize("block", [64, 1056])
def test_case_33_the_block_that_eagle_computes_again_is_not_evicted(block):
    result = simulated(speculation="eagle", block_tokens=block, acceptance=0.5, draft_tokens=1)
    summary = result.summary
    assert summary["cache"]["tokens"]["evicted"] == 0 and summary["traits"]["recomputes_last_block"]
    assert summary["cache"]["tokens"]["uncacheable"] > 0.7 * block * summary["calls"]["ok"]
    assert summary["traits"]["speculation"]["acceptance_rate"] == pytest.approx(0.5, abs=0.06)
    assert result.warned("filler text distorts") and not result.warned("hid tokens")


@pytest.mark.parametrize(
    ("load", "fleet"),
    [
        (Load(duration_s=30), {"stream_interval": 4}),
        (Load(users=40, duration_s=30), {"stream_interval": 8, "cost_form": "roofline"}),
        (Load(duration_s=30), {"stream_interval": 20}),
        (Load(), {"stream_interval": 20, "preset": "rtx4090"}),
        (Load(users=24, prompt_tokens=3000), {"stream_interval": 8, "kv_tokens": 40_000}),
        (Load(duration_s=30), {"stream_interval": 8, "speculation": "eagle"}),
        (Load(duration_s=30, hidden_share=0.6), {}),
    ],
    ids=["4", "8", "20", "20 on a 4090", "8 with preemptions", "8 with speculation", "hidden tokens"],
)
def test_case_34_the_split_holds_where_chunks_do_not_show_each_step(tmp_path, load, fleet):
    summary, truth = analysed(tmp_path, load, **fleet)
    split = summary["split"]["gpu_time"]
    assert split["prefill_share"] == pytest.approx(truth.prefill_share, abs=0.01)
    assert split["prefill_share_low"] <= truth.prefill_share <= split["prefill_share_high"]
    assert summary["split"]["energy"]["prefill_share"] == pytest.approx(truth.prefill_energy_share, abs=0.02)
    assert summary["traits"]["stream_interval"] == (None if "speculation" in fleet else fleet.get("stream_interval", 1))


@pytest.mark.parametrize("transfer_as_cached", [False, True])
def test_case_37_each_prompt_counts_once_over_prefill_and_decode_engines(transfer_as_cached):
    result = simulated(replicas=2, prefill_replicas=1, transfer_as_cached=transfer_as_cached)
    summary, cache = result.summary, result.summary["cache"]
    assert summary["agreement"]["foreign_share"] == 0 and not result.warned("Other traffic")
    assert [engine["role"] for engine in summary["engines"]] == ["decode", "decode", "prefill"]
    assert cache["server_hit_rate"] == pytest.approx(cache["ideal_hit_rate"], abs=0.03)
    assert cache["hit_rate"] == (None if transfer_as_cached else pytest.approx(cache["server_hit_rate"], abs=0.01))
    assert cache["tokens"]["other_replica"] == 0 and summary["energy"]["joules_per_output_token"] > 0
    assert "separate engines" in summary["missing"]["split.gpu_time.prefill_share"]


def test_case_38_a_template_that_drops_reasoning_is_not_eviction():
    summary = simulated("--users", 4, drops_reasoning="true").summary
    cache = summary["cache"]
    assert cache["tokens"]["evicted"] == 0 and "eviction" not in kinds(summary)
    assert cache["rewritten_by"]["template"] == cache["tokens"]["rewritten"] > 10_000


def test_eviction_is_not_taken_for_a_trait():
    traits = simulated(kv_tokens="40k").summary["traits"]
    assert not traits["drops_reasoning"] and not traits["recomputes_last_block"] and traits["cache_tiers"] == ["gpu"]


def test_case_40_sglang_has_no_preemptions_until_it_counts_one_and_its_flag_is_named():
    summary = simulated(metric_names="sglang", report_cached="false").summary
    assert summary["engines"][0]["preemptions"] == 0
    reason = summary["missing"]["cache.hit_rate"]
    assert "--enable-cache-report" in reason and "vLLM" not in reason


def test_case_40_sglang_times_its_own_gpu(tmp_path):
    summary, truth = analysed(tmp_path, Load(duration_s=30, named=False), metric_names="sglang", replicas=2)
    assert summary["split"]["gpu_time_source"] == "engine"
    assert summary["split"]["gpu_time"]["prefill_share"] == pytest.approx(truth.prefill_share, abs=0.005)
    assert summary["split"]["gpu_time"]["wall_s"] == pytest.approx(60)


@pytest.mark.parametrize("names", ["vllm-0.8", "ray"])
def test_case_50_older_and_relayed_metrics_are_read_in_tokens(names):
    summary = simulated(metric_names=names, replicas=2).summary
    cached = summary["agreement"]["cached_tokens"]
    assert cached["server"] == cached["ours"] > 0 and len(summary["engines"]) == 2


def test_case_50_ray_may_give_a_counter_twice_and_without_a_colon():
    names = ("prompt_tokens", "prompt_tokens_total", "generation_tokens")
    (engine,) = parse("".join(f'ray_vllm_{name}{{ReplicaId="a"}} 7\n' for name in names))
    assert engine.values == {"prompt_tokens": 7, "output_tokens": 7}


def test_case_50_a_page_that_refreshes_slowly_is_not_missing_a_replica(tmp_path):
    def every_ten_seconds(samples):
        for sample in (sample for sample in samples if sample["kind"] == "engine"):
            if int(sample["at_s"]) % 10 == 0:
                shown = sample["values"]
            sample["values"] = shown

    summary, _ = analysed(tmp_path, Load(duration_s=55, drain_s=1), edit_samples=every_ten_seconds)
    assert summary["agreement"]["foreign_share"] == 0 and summary["stalls"]["count"] == 0
    assert summary["traits"]["refresh_s"] == {"http://fleet/metrics": pytest.approx(10)}


def test_prefill_engines_are_known_when_every_call_has_one_token():
    flags = ("--set", "output_tokens=1", "--sessions", 6, "--calibration", "off", "--sim", "prefill_replicas=1")
    result = run("fixed", "--set", "prompt_tokens=300", *flags)
    assert result.summary["traits"]["engine_roles"] == {"both": 0, "prefill": 1, "decode": 2}
    assert not result.warned("Other traffic")
