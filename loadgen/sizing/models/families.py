"""Which mixer each layer of a model has. A family that is not listed here is refused."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from loadgen.sizing.models import mixers
from loadgen.sizing.models.config import ModelConfig, Unsizable
from loadgen.sizing.models.mixers import Mixer, attention

# A key like these that the family's reader did not read may change the cache in a way that we do not know.
_OF_THE_CACHE = re.compile(
    r"mamba|ssm|linear|hybrid|conv|recurren|state_size|lightning|sparse_att|index_|compress|sliding|swa_|attention_chunk"
    r"|cross_attention|encoder_decoder|kv_|key_value|block_config|block_type|layer_types|attn_type|attention_type"
    r"|attention_layers|attention_interval|attn_layer|global_head|local_att|cla_"
)
_HARMLESS = re.compile(r"mtp|rope|_bias$|_act$|use_mamba_kernels|mlp_layer_types|^activation_|^img_")
NEMOTRON_LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}


def _by_kind(kinds: list[Any], makers: Mapping[Any, Callable[[], Mixer]]) -> list[Mixer]:
    for kind in kinds:
        if kind not in makers:
            raise Unsizable(f"it has layers of the kind '{kind}'")
    return [makers[kind]() for kind in kinds]


def _every(period: int, layers: int, others: str) -> list[str]:
    """The last of every so many layers has full attention. With a period of 0, none has."""
    return ["full_attention" if period and (layer + 1) % period == 0 else others for layer in range(layers)]


def _sliding_kinds(config: ModelConfig, usual_period: int) -> list[str]:
    window = config.get("sliding_window")
    is_used = config.get("use_sliding_window")
    pattern = config.get("sliding_window_pattern", "_sliding_window_pattern")
    if listed := config.by_layer("layer_types"):
        return listed
    if not window or is_used is False:
        return _every(1, config.layers, "")
    if config.get("max_window_layers") is not None:
        full = min(config.layers, config.number("max_window_layers", default=0))
        return ["full_attention"] * full + ["sliding_attention"] * (config.layers - full)
    period = config.number("sliding_window_pattern", "_sliding_window_pattern") if pattern else usual_period
    return _every(period, config.layers, "sliding_attention")


def _plain(config: ModelConfig, usual_period: int = 0) -> list[Mixer]:
    if config.get("kv_lora_rank"):
        return [mixers.latent_attention(config)] * config.layers
    makers = {
        "full_attention": lambda: attention(config),
        "sliding_attention": lambda: attention(config, window=config.number("sliding_window")),
    }
    return _by_kind(_sliding_kinds(config, usual_period), makers)


def _gemma4(config: ModelConfig) -> list[Mixer]:
    """Where its keys serve as values too, vLLM still caches both."""
    global_heads = config.number("num_global_key_value_heads", default=0)
    makers = {
        "full_attention": lambda: attention(
            config,
            kv_heads=global_heads if config.get("attention_k_eq_v") else 0,
            key_size=config.number("global_head_dim"),
        ),
        "sliding_attention": lambda: attention(config, window=config.number("sliding_window")),
    }
    return _by_kind(_sliding_kinds(config, usual_period=6), makers)


def _llama4(config: ModelConfig) -> list[Mixer]:
    """Its layers with rotary positions attend only within their chunk."""
    config.ignore("layer_types")
    period = config.number("no_rope_layer_interval", default=4)
    has_rope = config.by_layer("no_rope_layers") if config.get("no_rope_layers") else None
    has_rope = has_rope or [(layer + 1) % period != 0 for layer in range(config.layers)]
    chunked = attention(config, window=config.number("attention_chunk_size", default=0) or float("inf"))
    return [chunked if rotary else attention(config) for rotary in has_rope]


def _mimo_flash(config: ModelConfig) -> list[Mixer]:
    config.ignore("attention_chunk_size", "swa_num_attention_heads", "add_swa_attention_sink_bias")
    makers = {
        0: lambda: attention(config, value_size=config.number("v_head_dim")),
        1: lambda: attention(
            config,
            window=config.number("sliding_window_size", "sliding_window"),
            kv_heads=config.number("swa_num_key_value_heads"),
            key_size=config.number("swa_head_dim"),
            value_size=config.number("swa_v_head_dim"),
        ),
    }
    return _by_kind(_required(config, "hybrid_layer_pattern"), makers)


def _required(config: ModelConfig, *keys: str) -> list[Any]:
    entries = config.by_layer(*keys)
    if entries is None:
        raise Unsizable(f"it has no list '{keys[0]}'")
    return entries


def _qwen_hybrid(config: ModelConfig) -> list[Mixer]:
    period = config.number("full_attention_interval", default=4)
    kinds = config.by_layer("layer_types") or _every(period, config.layers, "linear_attention")
    makers = {"full_attention": lambda: attention(config), "linear_attention": lambda: mixers.gated_delta_net(config)}
    return _by_kind(kinds, makers)


def _kimi_linear(config: ModelConfig) -> list[Mixer]:
    linear = config.section("linear_attn_config")
    delta = mixers.kimi_delta_attention(config, linear)
    latent = mixers.latent_attention(config)
    return [delta if layer in linear.get("kda_layers") else latent for layer in range(1, config.layers + 1)]


def nemotron_kinds(config: ModelConfig) -> list[str]:
    kinds = _required(config, "hybrid_override_pattern", "layers_block_type")
    return [NEMOTRON_LETTERS.get(kind, kind) for kind in kinds]


def _nemotron_h(config: ModelConfig) -> list[Mixer]:
    makers = {"mamba": lambda: mixers.mamba2(config), "attention": lambda: attention(config)}
    return _by_kind(nemotron_kinds(config), makers | {"mlp": Mixer, "moe": Mixer})


def _sparse_latent(config: ModelConfig) -> list[Mixer]:
    config.ignore("indexer_types")
    _by_kind(config.by_layer("layer_types") or [], {"deepseek_sparse_attention": Mixer})
    period = config.number("index_topk_freq", default=1)
    offset = config.number("index_skip_topk_offset", default=2)
    if pattern := config.by_layer("index_topk_pattern"):
        has_indexer = [letter != "S" for letter in pattern]
    else:
        has_indexer = [max(layer - offset + 1, 0) % period == 0 for layer in range(config.layers)]
    return [mixers.sparse_latent_attention(config, indexed) for indexed in has_indexer]


def _deepseek_v4(config: ModelConfig) -> list[Mixer]:
    makers = {ratio: partial(mixers.compressed_attention, config, ratio) for ratio in (0, 1, 4, 128)}
    return _by_kind(_required(config, "compress_ratios"), makers)


def _minimax_m3(config: ModelConfig) -> list[Mixer]:
    sparse = config.section("sparse_attention_config")
    makers = {0: lambda: attention(config), 1: lambda: mixers.block_sparse_attention(config, sparse)}
    return _by_kind(sparse.get("sparse_attention_freq")[: config.layers], makers)


def _minimax_m2(config: ModelConfig) -> list[Mixer]:
    return _by_kind(config.by_layer("attn_type_list") or [1] * config.layers, {1: lambda: attention(config)})


# By `model_type`. Their own keys tell of any sliding or latent attention.
_PLAIN = """
    apertus arcee aquila baichuan bailing_moe bloom codegen cohere deepseek deepseek_v2 deepseek_v3 dots1 ernie4_5
    ernie4_5_moe exaone falcon gemma glm glm4 glm4_moe glm4_moe_lite glm4v glm4v_moe gpt2 gpt_bigcode gpt_neox gpt_oss
    gptj granite granitemoe hunyuan_v1_dense hunyuan_v1_moe internlm internlm2 internlm3 kimi_k2 llama mimo minicpm
    ministral ministral3 mistral mixtral nemotron olmo olmo2 olmo3 olmoe opt orion persimmon phi phi3 phimoe qwen2
    qwen2_moe qwen2_vl qwen2_5_vl qwen3 qwen3_moe qwen3_vl qwen3_vl_moe seed_oss smollm3 solar stablelm starcoder2
    step3p5 step3p7
"""
_FAMILIES: dict[str, Callable[[ModelConfig], list[Mixer]]] = {
    **dict.fromkeys(["", *_PLAIN.split()], _plain),
    "gemma2": partial(_plain, usual_period=2),
    "gemma3": partial(_plain, usual_period=6),
    "cohere2": partial(_plain, usual_period=4),
    "gemma4": _gemma4,
    "llama4": _llama4,
    "mimo_v2_flash": _mimo_flash,
    "qwen3_next": _qwen_hybrid,
    "qwen3_5": _qwen_hybrid,
    "qwen3_5_moe": _qwen_hybrid,
    "kimi_linear": _kimi_linear,
    "nemotron_h": _nemotron_h,
    "deepseek_v32": _sparse_latent,
    "glm_moe_dsa": _sparse_latent,
    "deepseek_v4": _deepseek_v4,
    "deepseek_ref": _deepseek_v4,
    "minimax_m2": _minimax_m2,
    "minimax_m3": _minimax_m3,
    "minimax_m3_vl": _minimax_m3,
}


def mixers_of(config: ModelConfig) -> list[Mixer]:
    """One for each layer."""
    if config.family not in _FAMILIES:
        raise Unsizable(f"we do not know how a model of the type '{config.family}' lays out its cache")
    layers = _FAMILIES[config.family](config)
    for key in config.unread_keys():
        if _OF_THE_CACHE.search(key) and not _HARMLESS.search(key):
            raise Unsizable(f"we do not know what '{key}' does to its cache")
    if not any(layer.caches for layer in layers):
        raise Unsizable("it has no attention layer")
    return layers
