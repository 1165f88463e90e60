"""Reading a config.json. `benchmarks/cache_layouts.py` checks real ones against vLLM."""

import json
from pathlib import Path

import pytest

from loadgen.errors import BadInput
from loadgen.sizing.models.model import KvDtype
from loadgen.sizing.models.source import find_model

LLAMA = {
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "vocab_size": 128256,
}
TOKENS = 10_000
LAYER = 2 * 8 * 128 * 2  # bytes of a token
LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "q_lora_rank": 1536}
INDEXER = {"index_head_dim": 128, "index_n_heads": 64, "index_topk": 2048}
DELTA_NET = {
    "model_type": "qwen3_5_text",
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "mamba_ssm_dtype": "float32",
}
MAMBA = {"mamba_num_heads": 64, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8, "conv_kernel": 4}
COMPRESSED = {"head_dim": 512, "o_lora_rank": 1024, "o_groups": 8, "q_lora_rank": 1024, "sliding_window": 128}
BLOCKS = {"sparse_topk_blocks": 16, "sparse_block_size": 128, "sparse_index_dim": 128, "sparse_num_index_heads": 4}


def read(config, weights_bytes=None):
    Path("config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    return find_model(".", weights_bytes)


LAYOUTS = {
    "plain": ({}, 32 * LAYER * TOKENS),
    "a window that is off": ({"sliding_window": 1000, "use_sliding_window": False}, 32 * LAYER * TOKENS),
    "a window": ({"sliding_window": 1000}, 32 * LAYER * 1000),
    "listed windows": (
        {"sliding_window": 1000, "layer_types": ["sliding_attention", "full_attention"] * 16},
        16 * LAYER * (TOKENS + 1000),
    ),
    "nested": (
        {"model_type": "unheard of", "text_config": {"model_type": "llama", "head_dim": 256}},
        64 * LAYER * TOKENS,
    ),
    "chunked": ({"model_type": "llama4_text", "attention_chunk_size": 8192}, LAYER * (8 * TOKENS + 24 * 8192)),
    "other global heads": (
        {"model_type": "gemma4_text", "sliding_window": 1000, "attention_k_eq_v": True}
        | {"global_head_dim": 512, "num_global_key_value_heads": 1},
        27 * LAYER * 1000 + 5 * 2 * 512 * 2 * TOKENS,
    ),
    "latent": (LATENT, 32 * 1152 * TOKENS),
    "sparse": (LATENT | INDEXER | {"model_type": "deepseek_v32"}, 32 * (1152 + 132) * TOKENS),
    "shared indexers": (
        LATENT | INDEXER | {"model_type": "glm_moe_dsa", "index_topk_freq": 4, "index_skip_topk_offset": 3},
        (32 * 1152 + 10 * 132) * TOKENS,
    ),
    "compressed": (
        COMPRESSED | INDEXER | {"model_type": "deepseek_v4", "compress_ratios": [0] * 30 + [4, 128, 0]},
        32 * 128 * 584 + TOKENS * (584 / 4 + 132 / 4 + 584 / 128) + 4 * (8 * 4 * (512 + 128) + 128 * 2 * 512),
    ),
    "sparse blocks": (
        {"model_type": "minimax_m3", "sparse_attention_config": BLOCKS | {"sparse_attention_freq": [0] + [1] * 31}},
        (32 * LAYER + 31 * 256) * TOKENS,
    ),
    "linear": ({"text_config": DELTA_NET}, 8 * LAYER * TOKENS + 24 * (8192 * 3 * 2 + 32 * 128 * 128 * 4)),
    "state-space": (
        MAMBA | {"model_type": "nemotron_h", "hybrid_override_pattern": "M-M*" * 8},
        8 * LAYER * TOKENS + 16 * (6144 * 3 * 2 + 4096 * 128 * 4),
    ),
}


@pytest.mark.parametrize(("changes", "kv_bytes"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_of_the_cache(changes, kv_bytes):
    assert read(LLAMA | changes).shape.kv_bytes(TOKENS, KvDtype.BF16) == kv_bytes


def test_the_weights_are_estimated_from_the_shapes():
    assert read(LLAMA).weights.total_bytes == pytest.approx(16.06e9, rel=0.001)
    mixtral = read(LLAMA | {"vocab_size": 32_000, "num_local_experts": 8, "num_experts_per_tok": 2}).weights
    assert mixtral.total_bytes == pytest.approx(2 * 46.7e9, rel=0.001)
    assert mixtral.dense_parameters + mixtral.active_expert_parameters == pytest.approx(12.6e9, rel=0.005)


@pytest.mark.parametrize(
    ("quantisation", "gigabytes"),
    [
        ({"quant_method": "fp8"}, 9.1),
        ({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.3.mlp.gate", "self_attn.q_norm"]}, 9.1),
        ({"quant_method": "fp8", "ignored_layers": ["re:.*self_attn.*"]}, 10.4),
        ({"quant_method": "awq", "bits": 4}, 5.8),
        ({"config_groups": {"group_0": {"weights": {"num_bits": 8}}}}, 9.1),
        ({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"mlp.up_proj": {"quant_algo": "FP8"}}}, 10.4),
    ],
)
def test_quantised_weights_are_smaller(quantisation, gigabytes):
    model = read(LLAMA | {"quantization_config": quantisation})
    assert model.weights.total_bytes / 1e9 == pytest.approx(gigabytes, abs=0.05)


def test_quantisation_can_be_in_a_file_of_its_own_and_can_set_the_type_of_the_cache():
    quantisation = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "exclude_modules": ["model.layers.0*"]}
    Path("hf_quant_config.json").write_text(json.dumps({"quantization": quantisation}))
    model = read(LLAMA)
    assert model.weights.total_bytes / 1e9 == pytest.approx(6.34, abs=0.01)
    assert model.shape.kv_dtype is KvDtype.FP8


def test_an_unknown_quantisation_needs_the_size_of_the_weights():
    config = LLAMA | {"quantization_config": {"quant_method": "unheard of"}}
    with pytest.raises(BadInput, match="Give --weights"):
        read(config)
    assert read(config, 5e9).weights.total_bytes == 5e9


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mamba_d_state": 16}, "mamba_d_state"),
        ({"model_type": "qwen3", "index_topk": 64}, "index_topk"),
        ({"model_type": "jamba"}, "jamba"),
        ({"layer_types": ["linear_attention"] * 32}, "linear_attention"),
        ({"layer_types": ["full_attention"]}, "1 entries, for 32 layers"),
        ({"model_type": "minimax_m2", "attn_type_list": [0, 1] * 16}, "of the kind '0'"),
        ({"model_type": "gemma4", "global_head_dim": 512, "num_kv_shared_layers": 4}, "num_kv_shared_layers"),
        ({"num_hidden_layers": None}, "num_hidden_layers"),
        ({"num_hidden_layers": 10**9}, "over 10,000 layers"),
    ],
)
def test_what_cannot_be_sized_is_refused(changes, cause):
    with pytest.raises(BadInput, match=f"cannot size.*{cause}"):
        read(LLAMA | changes)
