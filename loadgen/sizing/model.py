"""What a model takes in memory, from a preset or its config.json."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import orjson

from loadgen.config.files import read_text
from loadgen.errors import BadInput, suggest

_UNSIZABLE = {
    "state-space or linear-attention layers": (
        "mamba",
        "ssm_",
        "linear_",
        "hybrid_",
        "full_attention_interval",
        "conv_kernel",
    ),
    "layers that share a cache, or differ in shape": (
        "num_kv_shared_layers",
        "block_configs",
        "global_head_dim",
        "cross_attention_layers",
    ),
    "sparse or chunked attention": ("index_head_dim", "attention_chunk_size"),
    "an encoder": ("is_encoder_decoder",),
}


@dataclass(frozen=True)
class Model:
    name: str
    layers: int
    kv_heads: int
    head_size: int
    weights_bytes: float | None = None
    latent: bool = False  # one vector of `head_size` for each token, which every GPU of a replica holds whole
    sliding_layers: int = 0
    window: int = 0
    expert_share: float = 0.0  # of the weights
    active_experts: float = 1.0  # the share of them that one token uses
    heads: int = 64
    weights_estimated: bool = False

    def layer_bytes(self, value_bytes: float) -> float:
        return (1 if self.latent else 2) * self.kv_heads * self.head_size * value_bytes

    def kv_bytes(self, tokens: float, value_bytes: float) -> float:
        held = (self.layers - self.sliding_layers) * tokens + self.sliding_layers * min(tokens, self.window)
        return held * self.layer_bytes(value_bytes)

    def copies(self, gpus: int) -> float:
        """Tensor parallelism splits the cache by KV head. With more GPUs than heads, it is repeated."""
        return max(1.0, gpus / self.kv_heads)

    def read_bytes(self, batch: float) -> float:
        """Of the weights, what one decode step reads."""
        touched = 1 - (1 - self.active_experts) ** max(1.0, batch)
        return (self.weights_bytes or 0.0) * (1 - self.expert_share * (1 - touched))


# Weights are as the makers publish them: BF16, but for gpt-oss (MXFP4) and DeepSeek (FP8).
PRESETS = {
    model.name: model
    for model in (
        Model("llama-3.1-8b", 32, 8, 128, 16.1e9, heads=32),
        Model("llama-3.3-70b", 80, 8, 128, 141.1e9),
        Model("qwen3-32b", 64, 8, 128, 65.5e9),
        Model("qwen3-coder-30b", 48, 4, 128, 61.1e9, expert_share=0.95, active_experts=8 / 128, heads=32),
        Model("gemma-3-27b", 62, 16, 128, 54.9e9, sliding_layers=52, window=1024, heads=32),
        Model(
            "gpt-oss-120b", 36, 8, 64, 65.3e9, sliding_layers=18, window=128, expert_share=0.93, active_experts=4 / 128
        ),
        Model("deepseek-v3", 61, 1, 576, 688.6e9, latent=True, expert_share=0.97, active_experts=8 / 256, heads=128),
    )
}


def _whole(config: dict[str, Any], *names: str, default: int | None = None) -> int:
    value = next((config[name] for name in names if config.get(name) is not None), default)
    if isinstance(value, bool) or not str(value).removesuffix(".0").isdecimal() or not (default == 0 or float(value)):  # type: ignore[arg-type]
        raise ValueError(f"it has no whole number for '{names[0]}'")
    return int(float(value))  # type: ignore[arg-type]


def _sliding_layers(config: dict[str, Any], layers: int) -> int:
    if kinds := config.get("layer_types"):
        if other := set(kinds) - {"full_attention", "sliding_attention"}:
            raise ValueError(f"it has layers of the kind '{other.pop()}'")
        return int(kinds.count("sliding_attention"))
    if not config.get("sliding_window") or config.get("use_sliding_window") is False:
        return 0
    if "max_window_layers" in config:
        return max(0, layers - _whole(config, "max_window_layers", default=0))
    usual = {"gemma2": 2, "gemma3": 6, "gemma3_text": 6, "cohere2": 4}.get(config.get("model_type", ""), 0)
    every = _whole(config, "sliding_window_pattern", default=usual)  # each so many layers, one is full
    return layers - layers // every if every else layers


def _with_weights(model: Model, config: dict[str, Any]) -> Model:
    """For gated feed-forward layers, which current models have. Embeddings are not quantised."""
    try:
        width, vocabulary = _whole(config, "hidden_size"), _whole(config, "vocab_size")
        dense = 3 * width * _whole(config, "intermediate_size")
    except ValueError:
        return model
    experts = _whole(config, "num_experts", "num_local_experts", "n_routed_experts", default=0)
    if not experts and any(value and ("expert" in key or "moe" in key) for key, value in config.items()):
        return model
    expert = 3 * width * _whole(config, "moe_intermediate_size", "intermediate_size")
    sparse = model.layers - _whole(config, "first_k_dense_replace", default=0) if experts else 0
    attention = 4 * width * width if model.latent else 2 * width * model.head_size * (model.heads + model.kv_heads)
    routed, shared = sparse * experts * expert, sparse * expert * _whole(config, "n_shared_experts", default=0)
    quantised = config.get("quantization_config") or {}
    groups = [group.get("weights") or {} for group in (quantised.get("config_groups") or {}).values()]
    method = f"{quantised.get('quant_method')} {quantised.get('quant_algo')}".lower()
    bits = (
        quantised.get("bits")
        or (groups and groups[0].get("num_bits"))
        or (8 if "fp8" in method else 4 if "fp4" in method else 0)
    )
    if quantised and not bits:
        return model
    each = {0: 2.0, 4: 4.25 / 8}.get(bits, bits / 8)  # 4-bit weights carry their scales
    total = (model.layers * attention + (model.layers - sparse) * dense + routed + shared) * each
    total += 2 * vocabulary * width * (1 if config.get("tie_word_embeddings") else 2)
    active = _whole(config, "num_experts_per_tok", "experts_per_token", default=experts) / experts if experts else 1.0
    shares = {"expert_share": routed * each / total, "active_experts": min(1.0, active)}
    return replace(model, weights_bytes=total, weights_estimated=True, **shares)  # type: ignore[arg-type]


def _from_config(name: str, config: dict[str, Any]) -> Model:
    config = config | (config.get("text_config") or {})
    for what, marks in _UNSIZABLE.items():
        if found := next((key for key, value in config.items() if value and key.startswith(marks)), None):
            raise ValueError(f"it has {what} ('{found}')")
    layers, heads = _whole(config, "num_hidden_layers", "n_layer"), _whole(config, "num_attention_heads", "n_head")
    if latent := bool(config.get("kv_lora_rank")):
        kv_heads, size = 1, _whole(config, "kv_lora_rank") + _whole(config, "qk_rope_head_dim")
    else:
        single = config.get("multi_query") and not config.get("new_decoder_architecture")
        kv_heads = 1 if single else _whole(config, "num_key_value_heads", "num_kv_heads", default=heads)
        size = _whole(config, "head_dim", default=0) or _whole(config, "hidden_size", "n_embd") // heads
    sliding = _sliding_layers(config, layers)
    window = _whole(config, "sliding_window") if sliding else 0
    return _with_weights(Model(name, layers, kv_heads, size, None, latent, sliding, window, heads=heads), config)


def find_model(name: str) -> Model:
    if name.lower() in PRESETS:
        return PRESETS[name.lower()]
    if not (path := Path(name).expanduser()).exists():
        raise BadInput(f"--model: '{name}' is neither a preset nor a config.json. {suggest(name.lower(), PRESETS)}")
    path = path / "config.json" if path.is_dir() else path
    try:
        return _from_config(str(path), orjson.loads(read_text(path, 4 << 20)))
    except orjson.JSONDecodeError as error:
        raise BadInput(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except (TypeError, AttributeError):
        raise BadInput(f"{path} is not a model's config.json.") from None
    except ValueError as why:
        raise BadInput(f"We cannot size {path}: {why}. Measure it with `loadgen sweep`.") from None
