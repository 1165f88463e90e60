"""What a model takes in memory, and the models that `size` knows by name."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    layers: int
    heads: int = 64  # attention heads, which tensor parallelism must divide evenly
    kv_heads: int
    head_size: int
    weights_bytes: float = 0.0  # 0 if it is not known
    weights_estimated: bool = False  # from the shapes in config.json
    latent: bool = False  # MLA: one vector of `head_size` for each token, which every GPU of a replica holds whole
    sliding_layers: int = 0  # of `layers`, those that keep only the last `sliding_window` tokens
    sliding_window: int = 0
    expert_share: float = 0.0  # of the weights, those in routed experts
    active_experts: float = 1.0  # of those experts, the share that one token uses

    @property
    def full_layers(self) -> int:
        """The layers that keep every token."""
        return self.layers - self.sliding_layers

    def layer_bytes(self, value_bytes: float) -> float:
        """The KV cache of one token in one layer."""
        vectors = 1 if self.latent else 2  # a key and a value
        return vectors * self.kv_heads * self.head_size * value_bytes

    def kv_bytes(self, tokens: float, value_bytes: float) -> float:
        """The KV cache of one sequence."""
        entries = self.full_layers * tokens + self.sliding_layers * min(tokens, self.sliding_window)
        return entries * self.layer_bytes(value_bytes)

    def cache_copies(self, tensor_parallel: int) -> float:
        """Tensor parallelism splits the cache by KV head. With more GPUs than heads, it is repeated."""
        return max(1.0, tensor_parallel / self.kv_heads)

    def weights_read_bytes(self, batch: float) -> float:
        """Of the weights, what one decode step reads: an expert is skipped if no token of the batch uses it."""
        experts_used = 1 - (1 - self.active_experts) ** max(1.0, batch)
        return float(self.weights_bytes * (1 - self.expert_share * (1 - experts_used)))


# Weights are as the makers publish them: BF16, but for gpt-oss (MXFP4) and DeepSeek (FP8).
_PRESETS = [
    Model(name="llama-3.1-8b", layers=32, heads=32, kv_heads=8, head_size=128, weights_bytes=16.1e9),
    Model(name="llama-3.3-70b", layers=80, heads=64, kv_heads=8, head_size=128, weights_bytes=141.1e9),
    Model(name="qwen3-32b", layers=64, heads=64, kv_heads=8, head_size=128, weights_bytes=65.5e9),
    Model(
        name="qwen3-coder-30b",
        layers=48,
        heads=32,
        kv_heads=4,
        head_size=128,
        weights_bytes=61.1e9,
        expert_share=0.95,
        active_experts=8 / 128,
    ),
    Model(
        name="gemma-3-27b",
        layers=62,
        heads=32,
        kv_heads=16,
        head_size=128,
        weights_bytes=54.9e9,
        sliding_layers=52,
        sliding_window=1024,
    ),
    Model(
        name="gpt-oss-120b",
        layers=36,
        heads=64,
        kv_heads=8,
        head_size=64,
        weights_bytes=65.3e9,
        sliding_layers=18,
        sliding_window=128,
        expert_share=0.93,
        active_experts=4 / 128,
    ),
    Model(
        name="deepseek-v3",
        layers=61,
        heads=128,
        kv_heads=1,
        head_size=576,
        weights_bytes=688.6e9,
        latent=True,
        expert_share=0.97,
        active_experts=8 / 256,
    ),
]
PRESETS = {model.name: model for model in _PRESETS}
