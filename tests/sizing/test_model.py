"""A replica's memory and costs, and the twin that is made of them."""

from pathlib import Path

import pytest
from support.command import assert_refused, invoke

from loadgen.sizing.datasheet_twin import datasheet_twin
from loadgen.sizing.gpus import GPUS
from loadgen.sizing.models.model import KvDtype
from loadgen.sizing.models.source import find_model
from loadgen.sizing.replica import ReplicaSpec
from loadgen.twin.cost import StepCosts, StepWork
from loadgen.twin.file import load_twin


def replica(name, tensor_parallel=1):
    return ReplicaSpec(find_model(name), GPUS["h100"], KvDtype.BF16, tensor_parallel)


def test_the_kv_cache_of_a_preset_is_as_published():
    assert replica("llama-3.3-70b").kv_bytes(142_000) / 2**30 == pytest.approx(43.3, abs=0.05)


def test_a_latent_cache_is_repeated_on_every_gpu_and_a_plain_one_only_beyond_its_heads():
    copies = [replica(name, 8).cache_copies(1000) for name in ("deepseek-v3", "qwen3-coder-30b", "llama-3.3-70b")]
    assert copies == [8, 2, 1]


@pytest.mark.parametrize("cost", ["step_s", "token_s", "attention_s", "context_s", "kv_tokens"])
def test_the_data_sheet_comes_close_to_the_measured_preset(cost):
    estimated = datasheet_twin(replica("llama-3.1-8b"), 68_000).fleet
    assert getattr(estimated, cost) == pytest.approx(getattr(load_twin("h100").fleet, cost), rel=0.05)


@pytest.mark.parametrize("name", ["qwen3-coder-30b", "gemma-3-27b", "gpt-oss-120b"])
@pytest.mark.parametrize(("batch", "tokens"), [(1, 500), (32, 500), (8, 60_000)])
def test_a_twins_step_takes_as_long_as_the_arithmetic_says(name, batch, tokens):
    spec = replica(name, 2)
    step_s = StepCosts(datasheet_twin(spec, 68_000).fleet).seconds(StepWork(batch, batch * tokens))
    assert step_s == pytest.approx(spec.decode_step_s(batch, tokens), rel=0.002)


def test_a_saved_twin_predicts_a_run_and_is_never_overwritten():
    flags = ("--people", 5, "--model", "llama-3.3-70b", "--save-twin", "fleet.yaml")
    layout = invoke("size", *flags, "--people", 50, "--json").json["cached"]
    twin = load_twin("fleet.yaml")
    assert (twin.fleet.gpus_per_replica, twin.measured) == (layout["tensor_parallel"], None)
    assert invoke("run", "smoke", "--twin", "fleet.yaml").status == 0
    assert_refused(invoke("size", *flags), "Choose another --save-twin")


def test_a_twin_is_saved_even_if_it_cannot_serve_the_workload_but_not_if_the_weights_do_not_fit():
    flags = ("--people", 5, "--tensor-parallel", 1, "--save-twin", "fleet.yaml")
    assert_refused(invoke("size", *flags, "--model", "llama-3.3-70b"), "no room for a cache")
    assert not Path("fleet.yaml").exists()
    assert "cannot hold" in invoke("size", *flags, "--model", "qwen3-32b").stderr
    assert load_twin("fleet.yaml").fleet.kv_tokens == pytest.approx(24_800, rel=0.01)
