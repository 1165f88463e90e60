import json

import pytest

from loadgen.errors import BadInput
from loadgen.sizing.model import PRESETS
from loadgen.sizing.model_config import find_model

LLAMA = {
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "vocab_size": 128256,
}


def read(folder, config):
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    return find_model(str(folder))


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
    assert read(tmp_path, LLAMA | changes).kv_bytes(10_000, value_bytes=2) == kv_bytes


def test_the_weights_are_estimated_from_the_shapes(tmp_path):
    assert read(tmp_path, LLAMA).weights_bytes == pytest.approx(PRESETS["llama-3.1-8b"].weights_bytes, rel=0.01)


@pytest.mark.parametrize(
    ("quantisation", "gigabytes"),
    [
        ({"quant_method": "fp8"}, 9.1),
        ({"quant_method": "awq", "bits": 4}, 5.8),
        ({"config_groups": {"group_0": {"weights": {"num_bits": 8}}}}, 9.1),
        ({"quant_method": "unheard of"}, 0),
    ],
)
def test_quantised_weights_are_smaller_or_unknown(tmp_path, quantisation, gigabytes):
    model = read(tmp_path, LLAMA | {"quantization_config": quantisation})
    assert model.weights_bytes / 1e9 == pytest.approx(gigabytes, abs=0.05)


@pytest.mark.parametrize(
    "changes", [{"mamba_d_state": 16}, {"layer_types": ["linear_attention"]}, {"num_hidden_layers": None}]
)
def test_what_cannot_be_sized_is_refused(tmp_path, changes):
    with pytest.raises(BadInput, match="cannot size"):
        read(tmp_path, LLAMA | changes)
