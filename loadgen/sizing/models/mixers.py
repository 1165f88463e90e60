"""The part of a layer that looks at earlier tokens. Each one's cache is laid out as vLLM 0.32 lays it out."""

import math
from dataclasses import dataclass, replace

from loadgen.sizing.models.config import ModelConfig
from loadgen.sizing.models.model import BF16_BYTES, KvCache

FULL_ATTENTION = "full attention"
_FP32_BYTES = 4
_INDEX_SCALE_BYTES = 4  # beside an indexer's FP8 key
_SPARSE_MLA_FP8_BYTES = 656  # vLLM's fp8_ds_mla: 512 FP8 values, 4 scales, and 64 BF16 values for the position
_COMPRESSED_BYTES = 584  # of DeepSeek V4, always: 448 FP8 values, 64 BF16 values and 8 bytes of scales
_INDEXED_RATIO = 4  # its layers with this compression have an indexer, and their spans overlap


@dataclass(frozen=True)
class Mixer:
    parameters: float = 0.0
    caches: tuple[KvCache, ...] = ()
    state_bytes: int = 0


def kv_heads_of(config: ModelConfig) -> int:
    is_multi_query = config.get("multi_query") and not config.get("new_decoder_architecture")
    stated = config.number("num_key_value_heads", "num_kv_heads", default=config.heads)
    return 1 if is_multi_query else stated


def head_size_of(config: ModelConfig) -> int:
    return config.number("head_dim", "attention_head_dim", default=0) or config.hidden_size // config.heads


def kv_cache(heads: int, kv_heads: int, values: int, window: float = math.inf) -> KvCache:
    """`values` are those of a key and a value together."""
    return KvCache(
        kind=FULL_ATTENTION if window == math.inf else "local attention",
        heads=kv_heads,
        bf16_bytes=BF16_BYTES * values,
        fp8_bytes=values,
        window=window,
        pair_flops=2 * heads * values,
    )


def attention(
    config: ModelConfig, *, window: float = math.inf, kv_heads: int = 0, key_size: int = 0, value_size: int = 0
) -> Mixer:
    """What is not given is the config's usual one."""
    kv_heads = kv_heads or kv_heads_of(config)
    key_size = key_size or head_size_of(config)
    values = key_size + (value_size or key_size)
    gate = config.heads * key_size if config.get("attn_output_gate") else 0
    parameters = config.hidden_size * ((config.heads + kv_heads) * values + gate)
    return Mixer(parameters, (kv_cache(config.heads, kv_heads, values, window),))


def latent_attention(config: ModelConfig) -> Mixer:
    """MLA keeps one vector for each token, which every GPU of a replica holds whole."""
    config.ignore("num_key_value_heads")
    heads = config.heads
    hidden = config.hidden_size
    rank = config.number("kv_lora_rank")
    position = config.number("qk_rope_head_dim")
    key_size = config.number("qk_nope_head_dim", default=hidden // heads)
    value_size = config.number("v_head_dim", default=key_size)
    query_rank = config.number("q_lora_rank", default=0)
    queries = heads * (key_size + position)
    parameters = query_rank * (hidden + queries) if query_rank else hidden * queries
    parameters += hidden * (rank + position) + rank * heads * (key_size + value_size) + heads * value_size * hidden
    cache = KvCache(
        kind="latent attention",
        bf16_bytes=BF16_BYTES * (rank + position),
        fp8_bytes=rank + position,
        pair_flops=2 * heads * (key_size + position + value_size),
    )
    return Mixer(parameters, (cache,))


def _indexer(config: ModelConfig, tokens_per_entry: int = 1) -> Mixer:
    """It scores every earlier token, for sparse attention to choose from."""
    size = config.number("index_head_dim")
    heads = config.number("index_n_heads")
    cache = KvCache(
        kind="indexer",
        bf16_bytes=size + _INDEX_SCALE_BYTES,
        fp8_bytes=size + _INDEX_SCALE_BYTES,
        tokens_per_entry=tokens_per_entry,
        pair_flops=heads * size,  # in FP8, at twice the rate
    )
    return Mixer(config.number("q_lora_rank") * heads * size + config.hidden_size * (size + heads), (cache,))


def _joined(*parts: Mixer) -> Mixer:
    return Mixer(
        parameters=sum(part.parameters for part in parts),
        caches=tuple(cache for part in parts for cache in part.caches),
        state_bytes=sum(part.state_bytes for part in parts),
    )


def sparse_latent_attention(config: ModelConfig, has_indexer: bool) -> Mixer:
    """A layer with no indexer takes the choice of the one before it."""
    latent = latent_attention(config)
    (dense,) = latent.caches
    sparse = replace(
        dense,
        kind="sparse latent attention",
        fp8_bytes=_SPARSE_MLA_FP8_BYTES,
        attended_tokens=config.number("index_topk"),
        pair_flops=2 * config.heads * (dense.fp8_bytes + config.number("kv_lora_rank")),
    )
    own = replace(latent, caches=(sparse,))
    return _joined(own, _indexer(config)) if has_indexer else own


def block_sparse_attention(config: ModelConfig, sparse: ModelConfig) -> Mixer:
    """MiniMax M3 keeps all keys and values, and a small key more to choose blocks of them by."""
    full = attention(config)
    attended_tokens = sparse.number("sparse_topk_blocks") * sparse.number("sparse_block_size")
    chosen = replace(full.caches[0], kind="sparse attention", attended_tokens=attended_tokens)
    size = sparse.number("sparse_index_dim")
    heads = sparse.number("sparse_num_index_heads")
    index_bytes = BF16_BYTES * size
    index = KvCache(kind="indexer", bf16_bytes=index_bytes, fp8_bytes=index_bytes, pair_flops=2 * heads * size)
    return Mixer(full.parameters + config.hidden_size * size * (heads + 1), (chosen, index))


def _compressor(config: ModelConfig, size: int, ratio: int) -> Mixer:
    """It keeps a key and a score in FP32, for the tokens that have not yet been compressed."""
    spans = 2 if ratio == _INDEXED_RATIO else 1
    values = 2 * spans * size
    entry_bytes = _FP32_BYTES * values
    pending = KvCache(
        kind="compressor", bf16_bytes=entry_bytes, fp8_bytes=entry_bytes, window=spans * ratio, attended_tokens=1
    )
    return Mixer(config.hidden_size * values, (pending,))


def compressed_attention(config: ModelConfig, ratio: int) -> Mixer:
    """DeepSeek V4 keeps its last tokens whole, and one entry for every `ratio` of all its tokens."""
    config.ignore("num_key_value_heads")
    size = config.number("head_dim")
    hidden = config.hidden_size
    queries = config.heads * size
    projections = config.number("q_lora_rank") * (hidden + queries) + hidden * size
    projections += config.number("o_lora_rank") * (queries + config.number("o_groups") * hidden)
    recent = KvCache(
        kind="local attention",
        bf16_bytes=_COMPRESSED_BYTES,
        fp8_bytes=_COMPRESSED_BYTES,
        window=config.number("sliding_window"),
        pair_flops=4 * queries,
    )
    if ratio <= 1:
        return Mixer(projections, (recent,))
    compressed = replace(recent, kind="compressed attention", window=math.inf, tokens_per_entry=ratio)
    if ratio != _INDEXED_RATIO:
        return _joined(Mixer(projections, (recent, compressed)), _compressor(config, size, ratio))
    chosen = replace(compressed, attended_tokens=ratio * config.number("index_topk"))
    return _joined(
        Mixer(projections, (recent, chosen)),
        _compressor(config, size, ratio),
        _indexer(config, ratio),
        _compressor(config, config.number("index_head_dim"), ratio),
    )


def _state_bytes(channels: int, kernel: int, recurrent_values: int, is_fp32: bool) -> int:
    """The inputs that its convolution still needs, and its recurrent state."""
    return BF16_BYTES * channels * (kernel - 1) + recurrent_values * (_FP32_BYTES if is_fp32 else BF16_BYTES)


def gated_delta_net(config: ModelConfig) -> Mixer:
    key_size = config.number("linear_key_head_dim")
    keys = config.number("linear_num_key_heads") * key_size
    values = config.number("linear_num_value_heads") * config.number("linear_value_head_dim")
    kernel = config.number("linear_conv_kernel_dim")
    is_fp32 = config.get("mamba_ssm_dtype") == "float32"
    return Mixer(
        parameters=config.hidden_size * (2 * keys + 3 * values),
        state_bytes=_state_bytes(2 * keys + values, kernel, values * key_size, is_fp32),
    )


def kimi_delta_attention(config: ModelConfig, linear: ModelConfig) -> Mixer:
    size = linear.number("head_dim")
    width = linear.number("num_heads") * size
    projections = 5 if linear.get("use_full_rank_gate") else 4
    return Mixer(
        parameters=config.hidden_size * width * projections,
        state_bytes=_state_bytes(3 * width, linear.number("short_conv_kernel_size"), width * size, is_fp32=True),
    )


def mamba2(config: ModelConfig) -> Mixer:
    width = config.number("mamba_num_heads") * config.number("mamba_head_dim")
    state_size = config.number("ssm_state_size")
    channels = width + 2 * config.number("n_groups") * state_size
    is_fp32 = config.get("mamba_ssm_cache_dtype") in (None, "float32")
    return Mixer(
        parameters=config.hidden_size * (channels + 2 * width),
        state_bytes=_state_bytes(channels, config.number("conv_kernel"), width * state_size, is_fp32),
    )
