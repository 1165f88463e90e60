"""The models that `size` knows by name."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    config: dict[str, Any]  # the keys of its config.json that give its shape
    weights_bytes: float  # as its makers publish them


def _shape(family: str, *, layers: int, hidden: int, heads: int, kv_heads: int, mlp: int, vocab: int) -> dict[str, Any]:
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": 128,
        "intermediate_size": mlp,
        "vocab_size": vocab,
        "max_position_embeddings": 131_072,
    }


PRESETS = {
    "llama-3.1-8b": Preset(
        _shape("llama", layers=32, hidden=4096, heads=32, kv_heads=8, mlp=14_336, vocab=128_256), 16.1e9
    ),
    "llama-3.3-70b": Preset(
        _shape("llama", layers=80, hidden=8192, heads=64, kv_heads=8, mlp=28_672, vocab=128_256), 141.1e9
    ),
    "qwen3-32b": Preset(
        _shape("qwen3", layers=64, hidden=5120, heads=64, kv_heads=8, mlp=25_600, vocab=151_936)
        | {"max_position_embeddings": 40_960},
        65.5e9,
    ),
    "qwen3-coder-30b": Preset(
        _shape("qwen3_moe", layers=48, hidden=2048, heads=32, kv_heads=4, mlp=768, vocab=151_936)
        | {"num_experts": 128, "num_experts_per_tok": 8, "max_position_embeddings": 262_144},
        61.1e9,
    ),
    "gemma-3-27b": Preset(
        _shape("gemma3", layers=62, hidden=5376, heads=32, kv_heads=16, mlp=21_504, vocab=262_208)
        | {"sliding_window": 1024},
        54.9e9,
    ),
    "gpt-oss-120b": Preset(
        _shape("gpt_oss", layers=36, hidden=2880, heads=64, kv_heads=8, mlp=2880, vocab=201_088)
        | {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2}
        | {"num_experts": 128, "num_experts_per_tok": 4}
        | {"quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["self_attn"]}},
        65.3e9,
    ),
    "deepseek-v3": Preset(
        _shape("deepseek_v3", layers=61, hidden=7168, heads=128, kv_heads=128, mlp=18_432, vocab=129_280)
        | {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128}
        | {"n_routed_experts": 256, "num_experts_per_tok": 8, "n_shared_experts": 1, "moe_intermediate_size": 2048}
        | {"first_k_dense_replace": 3, "quantization_config": {"quant_method": "fp8"}},
        688.6e9,
    ),
}
