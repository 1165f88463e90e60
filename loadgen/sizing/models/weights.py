"""The size of a model's weights, counted from its shapes. Vision towers and layers for speculation are left out."""

from collections import Counter

from loadgen.sizing.models.config import ModelConfig, Unsizable
from loadgen.sizing.models.families import nemotron_kinds
from loadgen.sizing.models.mixers import Mixer
from loadgen.sizing.models.model import BF16_BYTES, Weights
from loadgen.sizing.models.quantisation import BF16_BITS, FP4_BITS, FP8_BITS, Part, Quantisation

_EXPERT_COUNT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_ACTIVE_EXPERT_KEYS = ("num_experts_per_tok", "experts_per_token", "num_experts_per_token", "top_k_experts", "moe_k")
_SHARED_SIZE_KEYS = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "share_expert_dim",
)
# Their feed-forward layers have two matrices. The others' are gated, and have three.
_UNGATED = {"nemotron", "nemotron_h", "starcoder2", "gpt_neox", "phi", "arcee", "apertus", "persimmon"}
_FP8_BITS = (FP8_BITS, 8.25)


def _has_experts(config: ModelConfig, layer: int) -> bool:
    if listed := config.by_layer("moe_layer_freq"):
        return bool(listed[layer])
    if layer in (config.get("mlp_only_layers") or []) or layer < config.number("first_k_dense_replace", default=0):
        return False
    return (layer + 1) % config.number("interleave_moe_layer_step", "decoder_sparse_step", default=1) == 0


def _matrices(config: ModelConfig) -> int:
    return 2 if config.family in _UNGATED else 3


def _mlp(config: ModelConfig) -> dict[Part, float]:
    size = config.number("dense_intermediate_size", "intermediate_size_mlp", "intermediate_size")
    return {Part.MLP: _matrices(config) * config.hidden_size * size}


def _mixture(config: ModelConfig, experts: int) -> dict[Part, float]:
    hidden = config.hidden_size
    size = config.number("moe_intermediate_size", "intermediate_size")
    latent = config.number("moe_latent_size", "routed_expert_hidden_size", default=0)
    shared = config.number("n_shared_experts", "num_shared_experts", default=0) or int(config.family == "llama4")
    shared_size = config.number(*_SHARED_SIZE_KEYS, default=0) or shared * size
    parts: dict[Part, float] = {
        Part.EXPERTS: experts * _matrices(config) * (latent or hidden) * size,
        Part.SHARED_EXPERTS: _matrices(config) * hidden * shared_size + 2 * hidden * latent,
    }
    return parts | _mlp(config) if config.get("enable_moe_block") else parts


def _feed_forward(config: ModelConfig, experts: int) -> list[dict[Part, float]]:
    """The parameters of each layer, by part."""
    if config.family == "nemotron_h":
        kinds = nemotron_kinds(config)
    else:
        kinds = ["moe" if experts and _has_experts(config, layer) else "mlp" for layer in range(config.layers)]
    return [_mixture(config, experts) if kind == "moe" else _mlp(config) if kind == "mlp" else {} for kind in kinds]


def _experts(config: ModelConfig) -> int:
    experts = config.number(*_EXPERT_COUNT_KEYS, default=0)
    mentioned = [key for key in config.unread_keys() if "expert" in key or "moe" in key]
    if mentioned and not experts:
        raise Unsizable(f"it has '{mentioned[0]}', and no count of experts")
    return experts


def _bits(config: ModelConfig, quantisation: Quantisation, layer: int, part: Part) -> float:
    """DeepSeek V4's hf_quant_config.json names only what was changed from its own FP8 and FP4."""
    bits = quantisation.bits(layer, part)
    if config.get("expert_dtype") != "fp4":
        return bits
    if part is Part.EXPERTS:
        return bits if bits < FP8_BITS else FP4_BITS
    return FP8_BITS if bits == BF16_BITS else bits


def count_weights(config: ModelConfig, mixers: list[Mixer], quantisation: Quantisation) -> Weights:
    experts = _experts(config)
    active_experts = min(1.0, config.number(*_ACTIVE_EXPERT_KEYS) / experts) if experts else 1.0
    feed_forward = _feed_forward(config, experts)
    parameters = Counter[Part]()
    stored_bytes = Counter[Part]()
    active_fp8_parameters = 0.0
    for layer, (mixer, parts) in enumerate(zip(mixers, feed_forward, strict=True)):
        for part, count in (parts | {Part.MIXER: mixer.parameters}).items():
            bits = _bits(config, quantisation, layer, part)
            parameters[part] += round(count)
            stored_bytes[part] += round(count * bits / 8)
            if bits in _FP8_BITS:
                active_fp8_parameters += count * (active_experts if part is Part.EXPERTS else 1)

    vocabulary = config.number("vocab_size") * config.hidden_size
    tied = config.get("tie_word_embeddings")
    is_tied = config.family.startswith(("gemma", "cohere")) if tied is None else tied
    lookup_bytes = 0 if is_tied else vocabulary * BF16_BYTES
    head_bytes = vocabulary * quantisation.bits(None, Part.HEAD) / 8
    dense_parameters = parameters.total() - parameters[Part.EXPERTS]
    active_expert_parameters = active_experts * parameters[Part.EXPERTS]
    return Weights(
        total_bytes=stored_bytes.total() + lookup_bytes + head_bytes,
        lookup_bytes=lookup_bytes,
        expert_bytes=stored_bytes[Part.EXPERTS],
        expert_layers=sum(Part.EXPERTS in parts for parts in feed_forward),
        active_experts=active_experts,
        dense_parameters=dense_parameters,
        active_expert_parameters=active_expert_parameters,
        is_fp8=active_fp8_parameters > (dense_parameters + active_expert_parameters) / 2,
        is_estimated=True,
    )
