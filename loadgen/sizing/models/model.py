"""What a model takes in memory, and what one token costs it."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

BF16_BYTES = 2


class KvDtype(StrEnum):
    BF16 = "bf16"
    FP8 = "fp8"


@dataclass(frozen=True, kw_only=True)
class KvCache:
    """One layer's cache of its tokens. A layer with sparse attention has several."""

    kind: str  # in words
    heads: int = 1  # tensor parallelism splits the cache by these. With more GPUs than heads, it is repeated
    bf16_bytes: int  # of one head's entry
    fp8_bytes: int  # the same, under --kv-cache-dtype fp8
    tokens_per_entry: int = 1
    window: float = math.inf  # it keeps only so many of the last tokens
    attended_tokens: float = math.inf  # a query reads at most so many, wherever they are
    pair_flops: float = 0.0  # for one query and one entry, over all heads. It is 0 for a buffer, which no query reads

    def token_bytes(self, dtype: KvDtype, tensor_parallel: int = 1) -> float:
        """On all the GPUs together."""
        entry_bytes = self.fp8_bytes if dtype is KvDtype.FP8 else self.bf16_bytes
        return max(self.heads, tensor_parallel) * entry_bytes / self.tokens_per_entry

    @property
    def read_tokens(self) -> float:
        return min(self.window, self.attended_tokens)


@dataclass(frozen=True, kw_only=True)
class Weights:
    total_bytes: float
    lookup_bytes: float = 0.0  # of those, the embeddings that a step does not read
    expert_bytes: float = 0.0  # of those, in routed experts
    expert_layers: int = 0
    active_experts: float = 1.0  # the share of a layer's experts that one token uses
    dense_parameters: float  # that every token is multiplied by, but for the output head
    active_expert_parameters: float = 0.0
    is_fp8: bool = False  # most of the arithmetic is
    is_estimated: bool = False  # from the shapes in config.json

    @property
    def dense_bytes(self) -> float:
        """What every step reads."""
        return self.total_bytes - self.lookup_bytes - self.expert_bytes

    def of_size(self, total_bytes: float) -> Self:
        """The same parameters, stored in so many bytes."""
        scale = total_bytes / self.total_bytes
        return replace(
            self,
            total_bytes=total_bytes,
            lookup_bytes=scale * self.lookup_bytes,
            expert_bytes=scale * self.expert_bytes,
            is_estimated=False,
        )


def dense_bf16_weights(total_bytes: float) -> Weights:
    """For a model of which only the size is known."""
    return Weights(total_bytes=total_bytes, dense_parameters=total_bytes / BF16_BYTES)


@dataclass(frozen=True, kw_only=True)
class Shape:
    """A model but for its weights."""

    name: str
    layers: int
    heads: int  # attention heads, which tensor parallelism must divide evenly
    hidden_size: int
    caches: tuple[KvCache, ...]  # of all the layers
    state_bytes: int = 0  # that linear-attention and state-space layers keep for a sequence of any length
    context_window: int | None = None
    kv_dtype: KvDtype = KvDtype.BF16  # what vLLM takes when it is not told

    def kv_bytes(self, tokens: float, dtype: KvDtype, tensor_parallel: int = 1) -> float:
        """The cache of one sequence."""
        caches = (min(tokens, cache.window) * cache.token_bytes(dtype, tensor_parallel) for cache in self.caches)
        return self.state_bytes + sum(caches)

    def token_bytes(self, dtype: KvDtype) -> float:
        """What a token adds while it is within every window."""
        return sum(cache.token_bytes(dtype) for cache in self.caches if cache.pair_flops)

    def growing_token_bytes(self, dtype: KvDtype, tensor_parallel: int = 1) -> float:
        """What a token adds to a long sequence. Only this part of a prefix's cache is shared by longer sequences."""
        return sum(cache.token_bytes(dtype, tensor_parallel) for cache in self.caches if cache.window == math.inf)


@dataclass(frozen=True, eq=False)
class Model:
    shape: Shape
    weights: Weights
