"""A model's shape and the size of its weights, from its Hugging Face config.json."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from loadgen.config.files import read_text
from loadgen.errors import BadInput, suggest
from loadgen.sizing.model import PRESETS, Model

Config = dict[str, Any]  # a config.json, whose keys differ from one family of models to the next

_MAX_FILE_BYTES = 4 << 20
# What our arithmetic does not cover, and how the keys that show it begin.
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
# By `model_type`, where the file does not say: one layer in so many has full attention.
_FULL_ATTENTION_PERIODS = {"gemma2": 2, "gemma3": 6, "gemma3_text": 6, "cohere2": 4}
_BF16_BYTES = 2


def _whole_number(config: Config, *keys: str, default: int | None = None) -> int:
    """Under the first of these keys that is set. It may be 0 only if the default is."""
    value: Any = next((config[key] for key in keys if config.get(key) is not None), default)
    is_whole = not isinstance(value, bool) and str(value).removesuffix(".0").isdecimal()
    if not is_whole or (float(value) == 0 and default != 0):
        raise ValueError(f"it has no whole number for '{keys[0]}'")
    return int(float(value))


def _refuse_unsizable(config: Config) -> None:
    for feature, prefixes in _UNSIZABLE.items():
        for key, value in config.items():
            if value and key.startswith(prefixes):
                raise ValueError(f"it has {feature} ('{key}')")


def _sliding_layers(config: Config, layers: int) -> int:
    if layer_types := config.get("layer_types"):
        if other_types := set(layer_types) - {"full_attention", "sliding_attention"}:
            raise ValueError(f"it has layers of the kind '{other_types.pop()}'")
        return int(layer_types.count("sliding_attention"))
    if not config.get("sliding_window") or config.get("use_sliding_window") is False:
        return 0
    if "max_window_layers" in config:
        return max(0, layers - _whole_number(config, "max_window_layers", default=0))
    usual_period = _FULL_ATTENTION_PERIODS.get(config.get("model_type", ""), 0)
    period = _whole_number(config, "sliding_window_pattern", default=usual_period)
    return layers - layers // period if period else layers


def _kv_heads(config: Config, heads: int) -> int:
    multi_query = config.get("multi_query") and not config.get("new_decoder_architecture")
    if config.get("kv_lora_rank") or multi_query:
        return 1
    return _whole_number(config, "num_key_value_heads", "num_kv_heads", default=heads)


def _head_size(config: Config, heads: int) -> int:
    if config.get("kv_lora_rank"):
        return _whole_number(config, "kv_lora_rank") + _whole_number(config, "qk_rope_head_dim")
    return _whole_number(config, "head_dim", default=0) or _whole_number(config, "hidden_size", "n_embd") // heads


def _shape(name: str, config: Config) -> Model:
    layers = _whole_number(config, "num_hidden_layers", "n_layer")
    heads = _whole_number(config, "num_attention_heads", "n_head")
    kv_heads = _kv_heads(config, heads)
    head_size = _head_size(config, heads)
    sliding_layers = _sliding_layers(config, layers)
    return Model(
        name=name,
        layers=layers,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        latent=bool(config.get("kv_lora_rank")),
        sliding_layers=sliding_layers,
        sliding_window=_whole_number(config, "sliding_window") if sliding_layers else 0,
    )


def _quantised_bits(quantisation: Config) -> float | None:
    groups = [group.get("weights") or {} for group in (quantisation.get("config_groups") or {}).values()]
    bits: float | None = quantisation.get("bits")
    if not bits and groups:
        bits = groups[0].get("num_bits")
    if bits:
        return bits
    method = f"{quantisation.get('quant_method')} {quantisation.get('quant_algo')}".lower()
    if "fp8" in method:
        return 8
    return 4 if "fp4" in method else None


def _bytes_per_weight(config: Config) -> float | None:
    """None if the weights are quantised, and we cannot tell how."""
    quantisation = config.get("quantization_config")
    if not quantisation:
        return _BF16_BYTES
    bits = _quantised_bits(quantisation)
    if bits is None:
        return None
    return 4.25 / 8 if bits == 4 else bits / 8  # 4-bit weights carry their scales


def _attention_weights(model: Model, width: int) -> int:
    """Of one layer."""
    if model.latent:
        return 4 * width * width
    return 2 * width * model.head_size * (model.heads + model.kv_heads)


def _active_experts(config: Config, experts: int) -> float:
    if not experts:
        return 1.0
    return min(1.0, _whole_number(config, "num_experts_per_tok", "experts_per_token", default=experts) / experts)


def _with_weights(model: Model, config: Config) -> Model:
    """The model with the size of its weights estimated, or as it was if the file does not give enough.

    Feed-forward layers are taken to be gated, with three matrices, as in current models. Embeddings are not quantised.
    """
    try:
        width = _whole_number(config, "hidden_size")
        vocabulary = _whole_number(config, "vocab_size")
        dense_layer_weights = 3 * width * _whole_number(config, "intermediate_size")
    except ValueError:
        return model
    experts = _whole_number(config, "num_experts", "num_local_experts", "n_routed_experts", default=0)
    mentions_experts = any(value and ("expert" in key or "moe" in key) for key, value in config.items())
    if mentions_experts and not experts:
        return model

    expert_weights = 3 * width * _whole_number(config, "moe_intermediate_size", "intermediate_size")
    expert_layers = model.layers - _whole_number(config, "first_k_dense_replace", default=0) if experts else 0
    routed_weights = expert_layers * experts * expert_weights
    shared_weights = expert_layers * expert_weights * _whole_number(config, "n_shared_experts", default=0)
    dense_weights = (model.layers - expert_layers) * dense_layer_weights
    layer_weights = model.layers * _attention_weights(model, width) + dense_weights + routed_weights + shared_weights

    bytes_per_weight = _bytes_per_weight(config)
    if bytes_per_weight is None:
        return model
    embeddings = 1 if config.get("tie_word_embeddings") else 2
    weights_bytes = float(layer_weights * bytes_per_weight + embeddings * vocabulary * width * _BF16_BYTES)
    return replace(
        model,
        weights_bytes=weights_bytes,
        weights_estimated=True,
        expert_share=routed_weights * bytes_per_weight / weights_bytes,
        active_experts=_active_experts(config, experts),
    )


def _from_config(name: str, config: Config) -> Model:
    config = config | (config.get("text_config") or {})  # where a multimodal model keeps its language model
    _refuse_unsizable(config)
    return _with_weights(_shape(name, config), config)


def find_model(name: str) -> Model:
    """A preset, a config.json, or the folder that holds one."""
    if name.lower() in PRESETS:
        return PRESETS[name.lower()]
    path = Path(name).expanduser()
    if not path.exists():
        raise BadInput(f"--model: '{name}' is neither a preset nor a config.json. {suggest(name.lower(), PRESETS)}")
    if path.is_dir():
        path = path / "config.json"
    try:
        return _from_config(str(path), orjson.loads(read_text(path, _MAX_FILE_BYTES)))
    except orjson.JSONDecodeError as error:
        raise BadInput(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except (TypeError, AttributeError):
        raise BadInput(f"{path} is not a model's config.json.") from None
    except ValueError as error:
        raise BadInput(f"We cannot size {path}: {error}. Measure it with `loadgen sweep`.") from None
