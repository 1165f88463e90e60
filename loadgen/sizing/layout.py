"""The fewest GPUs that hold a team's KV cache, and decode it quickly enough."""

import math
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from loadgen.errors import BadInput
from loadgen.sizing.demand import Demand
from loadgen.sizing.gpus import Gpu
from loadgen.sizing.model import Model

USABLE_MEMORY = 0.90  # as --gpu-memory-utilization is by default
BANDWIDTH_EFFICIENCY = 0.55  # of the maker's figure, what decode achieves
GIB = 1 << 30
_TENSOR_PARALLEL_SIZES = (1, 2, 4, 8)


class Goal(Enum):
    """What the fleet's KV cache must hold."""

    RUNNING_CALLS = auto()
    IDLE_SESSIONS = auto()  # as well, so that a session's next call hits


class Limit(StrEnum):
    """What sets the number of replicas."""

    KV_CACHE = "kv_cache"
    DECODE_BANDWIDTH = "decode_bandwidth"


@dataclass(frozen=True)
class ReplicaSpec:
    """One replica: a model on some GPUs."""

    model: Model
    gpu: Gpu
    kv_value_bytes: int
    tensor_parallel: int

    def kv_bytes(self, tokens: float) -> float:
        return self.model.kv_bytes(tokens, self.kv_value_bytes)

    @property
    def cache_copies(self) -> float:
        return self.model.cache_copies(self.tensor_parallel)

    @property
    def kv_room_bytes(self) -> float:
        usable_bytes = self.tensor_parallel * self.gpu.memory_bytes * USABLE_MEMORY
        return (usable_bytes - self.model.weights_bytes) / self.cache_copies

    def unshared_bytes(self, demand: Demand) -> float:
        """The KV cache that one session does not share. What sliding layers hold of a long one is all its own."""
        if not self.model.sliding_layers:
            return self.kv_bytes(demand.session_tokens - demand.shared_tokens)
        shared_token_bytes = self.model.full_layers * self.model.layer_bytes(self.kv_value_bytes)
        return self.kv_bytes(demand.session_tokens) - shared_token_bytes * demand.shared_tokens

    def interactivity(self, batch: int, tokens: float) -> float:
        """Tokens a second for each call. A decode step reads the weights, and the cache of every call in its batch."""
        step_bytes = self.model.weights_read_bytes(batch) + batch * self.kv_bytes(tokens) * self.cache_copies
        return self.tensor_parallel * self.gpu.bandwidth * BANDWIDTH_EFFICIENCY / step_bytes


@dataclass(frozen=True)
class Layout:
    """A fleet of equal replicas."""

    tensor_parallel: int
    replicas: int
    gpus: int
    gpus_with_spare: int  # with one more replica, so that one may fail
    kv_room_gib: float  # of all replicas
    interactivity: float  # tokens a second, for each call
    limit: Limit
    sessions_cached: int  # how many idle sessions that room would hold
    kv_gib: float  # what the goal takes


def possible_replicas(model: Model, gpu: Gpu, kv_value_bytes: int, tensor_parallel: int | None) -> list[ReplicaSpec]:
    """From the smallest to the largest."""
    if tensor_parallel:
        sizes = [tensor_parallel]
    else:
        sizes = [size for size in _TENSOR_PARALLEL_SIZES if model.heads % size == 0]
    return [ReplicaSpec(model, gpu, kv_value_bytes, size) for size in sizes]


def _needed_kv_bytes(replica: ReplicaSpec, demand: Demand, goal: Goal) -> float:
    if goal is Goal.RUNNING_CALLS:
        return demand.sequences * replica.kv_bytes(demand.context_tokens)
    return demand.people * replica.unshared_bytes(demand) + replica.kv_bytes(demand.shared_tokens)


def _fleet_interactivity(replica: ReplicaSpec, demand: Demand, replicas: int) -> float:
    return replica.interactivity(math.ceil(demand.sequences / replicas), demand.session_tokens)


def _layout(replica: ReplicaSpec, demand: Demand, goal: Goal) -> Layout | None:
    """None if no number of such replicas would do."""
    room_bytes = replica.kv_room_bytes
    sequences_each = room_bytes // replica.kv_bytes(demand.context_tokens)
    sessions_each = (room_bytes - replica.kv_bytes(demand.shared_tokens)) // replica.unshared_bytes(demand)
    if sequences_each < 1 or replica.interactivity(1, demand.session_tokens) < demand.interactivity:
        return None

    replicas_for_memory = math.ceil(demand.sequences / sequences_each)
    if goal is Goal.IDLE_SESSIONS:
        if sessions_each < 1:
            return None
        replicas_for_memory = max(replicas_for_memory, math.ceil(demand.people / sessions_each))

    replicas = replicas_for_memory
    while _fleet_interactivity(replica, demand, replicas) < demand.interactivity:
        replicas += 1 + replicas // 200  # longer strides in a huge fleet
    return Layout(
        tensor_parallel=replica.tensor_parallel,
        replicas=replicas,
        gpus=replica.tensor_parallel * replicas,
        gpus_with_spare=replica.tensor_parallel * (replicas + 1),
        kv_room_gib=room_bytes * replicas / GIB,
        interactivity=_fleet_interactivity(replica, demand, replicas),
        limit=Limit.DECODE_BANDWIDTH if replicas > replicas_for_memory else Limit.KV_CACHE,
        sessions_cached=int(max(0, sessions_each) * replicas),
        kv_gib=_needed_kv_bytes(replica, demand, goal) / GIB,
    )


def _why_impossible(largest: ReplicaSpec, demand: Demand) -> str:
    if largest.kv_room_bytes < largest.kv_bytes(max(demand.context_tokens, demand.session_tokens)):
        return (
            f"A replica of {largest.tensor_parallel} such GPUs cannot hold the weights and one sequence of "
            f"{demand.context_tokens:,.0f} tokens. Try --kv-dtype fp8, smaller --weights, a larger GPU or "
            "--tensor-parallel."
        )
    return (
        f"Even one call alone on {largest.tensor_parallel} such GPUs gets only about "
        f"{largest.interactivity(1, demand.session_tokens):.0f} tokens/s. Lower --interactivity."
    )


def best_layout(candidates: list[ReplicaSpec], demand: Demand, goal: Goal) -> Layout:
    """The fewest GPUs, and of those the smallest replicas, whose spare costs least."""
    layouts = [_layout(replica, demand, goal) for replica in candidates]
    possible = [layout for layout in layouts if layout is not None]
    if not possible:
        raise BadInput(_why_impossible(candidates[-1], demand))
    return min(possible, key=lambda layout: layout.gpus)
