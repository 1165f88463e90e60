"""One replica, which is a model on some GPUs: its memory, and its costs from their data sheet."""

import math
from dataclasses import dataclass
from functools import cached_property

from loadgen.sizing.gpus import GPUS_A_HOST, Gpu
from loadgen.sizing.models.model import BF16_BYTES, KvDtype, Model

USABLE_MEMORY = 0.90  # as --gpu-memory-utilization is by default
_ETHERNET_BANDWIDTH = 0.4e9  # for each GPU of a host with 25 Gbit/s


@dataclass(frozen=True, kw_only=True)
class Efficiencies:
    """What engines reach of a data sheet. `python benchmarks/size_on_gpus.py` fits the first two groups again."""

    # Decode, fitted to ML.ENERGY's H100 runs
    weights_read: float = 0.95  # of the memory's bandwidth, as are the next two
    experts_read: float = 0.93
    cache_read: float = 0.95
    layer_s: float = 52e-6  # that any layer adds to a step
    split_layer_s: float = 37e-6  # more, where it is split over GPUs
    expert_layer_s: float = 64e-6  # more, for a layer of experts
    split_expert_layer_s: float = 59e-6  # and more again, for one that is both
    call_s: float = 34e-6  # that a call adds to a step, beyond its arithmetic and its cache

    # Power in decode, as a share of the card's limit, fitted to the same runs
    base_power: float = 0.185
    memory_power: float = 0.5  # more, at the memory's whole bandwidth
    batch_power: float = 0.05  # and for each doubling of the batch

    attention: float = 0.79  # of the rate of dense matrices, as in the h100 preset

    # Assumed
    experts: float = 0.6  # of the same
    fp8_speedup: float = 1.5
    link: float = 0.7  # of the bandwidth between GPUs


@dataclass(frozen=True, kw_only=True)
class Costs:
    """Each is the twin's key of the same name."""

    step_s: float
    experts_s: float
    token_s: float
    attention_s: float
    call_s: float
    context_s: float
    local_context_s: float
    local_tokens: int


@dataclass(frozen=True)
class ReplicaSpec:
    model: Model
    gpu: Gpu
    kv_dtype: KvDtype
    tensor_parallel: int
    efficiencies: Efficiencies = Efficiencies()

    def kv_bytes(self, tokens: float) -> float:
        """Of one sequence, without the copies that tensor parallelism may make."""
        return self.model.shape.kv_bytes(tokens, self.kv_dtype)

    def cache_copies(self, tokens: float) -> float:
        return self.model.shape.kv_bytes(tokens, self.kv_dtype, self.tensor_parallel) / self.kv_bytes(tokens)

    @property
    def free_bytes(self) -> float:
        """Of all its GPUs, beside the weights."""
        return self.tensor_parallel * self.gpu.memory_bytes * USABLE_MEMORY - self.model.weights.total_bytes

    def kv_room_bytes(self, tokens: float) -> float:
        """For sequences of that length."""
        return self.free_bytes / self.cache_copies(tokens)

    def unshared_bytes(self, tokens: float, shared_tokens: float) -> float:
        return self.kv_bytes(tokens) - shared_tokens * self.model.shape.growing_token_bytes(self.kv_dtype)

    @property
    def _bandwidth(self) -> float:
        return self.tensor_parallel * self.gpu.bandwidth

    @property
    def _flops(self) -> float:
        return self.tensor_parallel * self.gpu.flops * self.gpu.flops_reached

    def _layers_s(self) -> float:
        reached = self.efficiencies
        is_split = self.tensor_parallel > 1
        layers_s = self.model.shape.layers * (reached.layer_s + is_split * reached.split_layer_s)
        expert_layer_s = reached.expert_layer_s + is_split * reached.split_expert_layer_s
        return layers_s + self.model.weights.expert_layers * expert_layer_s

    def _matrices_s(self) -> float:
        """For one token. Each layer sums its output over the GPUs twice."""
        reached = self.efficiencies
        weights = self.model.weights
        shape = self.model.shape
        parameters = weights.dense_parameters + weights.active_expert_parameters / reached.experts
        arithmetic_s = 2 * parameters / self._flops / (reached.fp8_speedup if weights.is_fp8 else 1)
        summed_bytes = 2 * shape.layers * shape.hidden_size * BF16_BYTES
        sent_bytes = 2 * summed_bytes * (self.tensor_parallel - 1) / self.tensor_parallel
        sending_s = sent_bytes / self.gpu.link_bandwidth
        if self.tensor_parallel > GPUS_A_HOST:  # each GPU passes its part of its host's sum on
            sending_s += sent_bytes / GPUS_A_HOST / (self.gpu.network_bandwidth or _ETHERNET_BANDWIDTH)
        return arithmetic_s + sending_s / reached.link

    @cached_property
    def costs(self) -> Costs:
        reached = self.efficiencies
        shape = self.model.shape
        cache_byte_s = 1 / (self._bandwidth * reached.cache_read)
        pair_flop_s = 1 / (self._flops * reached.attention)
        whole = [cache for cache in shape.caches if cache.read_tokens == math.inf]
        local = [cache for cache in shape.caches if cache.read_tokens < math.inf]
        local_tokens = round(max((cache.read_tokens for cache in local), default=0))
        whole_bytes = sum(cache.token_bytes(self.kv_dtype, self.tensor_parallel) for cache in whole)
        local_bytes = sum(cache.token_bytes(self.kv_dtype, self.tensor_parallel) * cache.read_tokens for cache in local)
        local_flops = sum(cache.pair_flops * cache.read_tokens / cache.tokens_per_entry for cache in local)
        return Costs(
            step_s=self.model.weights.dense_bytes / (self._bandwidth * reached.weights_read) + self._layers_s(),
            experts_s=self.model.weights.expert_bytes / (self._bandwidth * reached.experts_read),
            token_s=self._matrices_s() + local_flops * pair_flop_s,
            attention_s=sum(cache.pair_flops / cache.tokens_per_entry for cache in whole) * pair_flop_s,
            call_s=reached.call_s + self._matrices_s() + 2 * shape.state_bytes * cache_byte_s,  # read, and written
            context_s=whole_bytes * cache_byte_s,
            local_context_s=local_bytes * cache_byte_s / max(1, local_tokens),
            local_tokens=local_tokens,
        )

    def _experts_read(self, batch: float) -> float:
        """An expert is skipped if no token of the batch uses it."""
        return float(1 - (1 - self.model.weights.active_experts) ** batch)

    def _cache_s(self, tokens: float) -> float:
        costs = self.costs
        return tokens * costs.context_s + min(tokens, costs.local_tokens) * costs.local_context_s

    def decode_step_s(self, batch: float, tokens: float) -> float:
        """For calls with so many tokens of context each."""
        costs = self.costs
        calls_s = batch * (costs.call_s + self._cache_s(tokens))
        return costs.step_s + costs.experts_s * self._experts_read(batch) + calls_s

    def prefill_s(self, new_tokens: float, prompt_tokens: float) -> float:
        """For the last so many tokens of a prompt."""
        return new_tokens * (self.costs.token_s + (prompt_tokens - new_tokens / 2) * self.costs.attention_s)

    def decode_power(self, batch: float, tokens: float) -> float:
        """As a share of the card's limit."""
        reached = self.efficiencies
        weights = self.model.weights
        step_s = self.decode_step_s(batch, tokens)
        read_bytes = weights.dense_bytes + weights.expert_bytes * self._experts_read(batch)
        read_bytes += 2 * batch * self.model.shape.state_bytes
        reading_s = read_bytes / self._bandwidth + batch * self._cache_s(tokens) * reached.cache_read
        share = reached.base_power + reached.memory_power * reading_s / step_s + reached.batch_power * math.log2(batch)
        return min(1.0, share)
