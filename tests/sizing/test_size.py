"""`loadgen size`, against a published case."""

import json

import pytest
from support.command import ROOT, loadgen

from loadgen.errors import BadInput
from loadgen.sizing.model import PRESETS, find_model

CASE = "--people 20 --duty-cycle 0.11 --in-flight 3 --layers 48 --kv-heads 8 --head-size 128 --weights 30GB"
LLAMA = {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "hidden_size": 4096}
LLAMA |= {"intermediate_size": 14336, "vocab_size": 128256}


def size(flags):
    result = loadgen("size", *flags.split(), "--json")
    assert result.status == 0, result.stderr
    return json.loads(result.stdout)


def test_the_published_case():
    found = size(f"{CASE} --kv-dtype fp8 --context 128Ki --session-tokens 68000")
    running, cached = found["running"], found["cached"]
    assert (found["mean_sequences"], found["sequences"]) == (pytest.approx(6.6), 8)
    assert (2 * found["kv_bytes_per_token"] / 2**20, found["sequence_gib"], running["kv_gib"]) == (0.1875, 12, 96)
    assert (running["gpus"], running["tensor_parallel"], running["gpus_with_spare"]) == (2, 2, 4)
    assert (found["gateway"]["replicas"], found["gateway"]["workers_each"]) == (2, 1)
    assert running["kv_room_gib"] < cached["kv_gib"] == pytest.approx(124.5, abs=0.05) and cached["gpus"] > 2
    assert PRESETS["llama-3.3-70b"].kv_bytes(142_000, 2) / 2**30 == pytest.approx(43.3, abs=0.05)
    text = loadgen("size", *CASE.split()).stdout
    assert "2 x 48 layers x 8 KV heads x 128 x 2 B = 0.1875 MiB" in text and "loadgen sweep copilot" in text


def test_interactivity_and_a_crowd_add_replicas_and_workers():
    slow, quick = (
        size(f"chat --people 3000 --model llama-3.1-8b --duty-cycle 1 --interactivity {n}") for n in (20, 100)
    )
    assert quick["running"]["limit"] == "decode_bandwidth" and quick["running"]["interactivity"] >= 100
    assert quick["running"]["gpus"] > slow["running"]["gpus"]
    assert size("--people 20000 --model llama-3.1-8b")["gateway"]["workers_each"] > 1


def test_a_finished_run_gives_its_own_duty_cycle():
    found = size(f"{ROOT / 'results/reference/copilot-vllm-cpu'} --people 10 --model qwen3-32b --gpu h200")
    assert 0 < found["duty_cycle"] < 1 and any("scaled back" in note for note in found["notes"])


def configured(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    return find_model(str(tmp_path))


@pytest.mark.parametrize(
    ("changes", "kv_bytes"),
    [
        ({}, 2 * 32 * 8 * 128 * 2 * 10_000),
        ({"sliding_window": 1000, "use_sliding_window": False}, 2 * 32 * 8 * 128 * 2 * 10_000),
        ({"sliding_window": 1000}, 2 * 32 * 8 * 128 * 2 * 1000),
        (
            {"sliding_window": 1000, "layer_types": ["sliding_attention", "full_attention"] * 16},
            2 * 16 * 8 * 128 * 2 * 11_000,
        ),
        ({"kv_lora_rank": 512, "qk_rope_head_dim": 64}, 32 * 576 * 2 * 10_000),
        ({"text_config": {"head_dim": 256}}, 2 * 32 * 8 * 256 * 2 * 10_000),
    ],
)
def test_each_kind_of_attention(tmp_path, changes, kv_bytes):
    assert configured(tmp_path, LLAMA | changes).kv_bytes(10_000, 2) == kv_bytes


def test_weights_are_estimated_and_what_cannot_be_sized_is_refused(tmp_path):
    assert configured(tmp_path, LLAMA).weights_bytes == pytest.approx(PRESETS["llama-3.1-8b"].weights_bytes, rel=0.01)
    for changes in ({"mamba_d_state": 16}, {"layer_types": ["linear_attention"]}, {"num_hidden_layers": None}):
        with pytest.raises(BadInput, match="cannot size"):
            configured(tmp_path, LLAMA | changes)
    too_large = loadgen("size", "--people", 5, "--model", "deepseek-v3", "--gpu", "rtx4090")
    assert too_large.status == 2 and "cannot hold the weights" in too_large.stderr
