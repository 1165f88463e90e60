"""The fewest GPUs that hold a team's KV cache, and serve its calls quickly enough."""

import math
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from loadgen.errors import BadInput
from loadgen.sizing.demand import Demand
from loadgen.sizing.replica import ReplicaSpec

GIB = 1 << 30


class NoLayout(BadInput):
    """No number of these replicas would do."""


class Goal(Enum):
    """What the fleet's KV cache must hold."""

    RUNNING_CALLS = auto()
    IDLE_SESSIONS = auto()  # as well, so that a session's next call hits


class Limit(StrEnum):
    """What sets the number of replicas."""

    KV_CACHE = "kv_cache"
    PREFILL = "prefill"
    DECODE_BANDWIDTH = "decode_bandwidth"


@dataclass(frozen=True)
class Layout:
    """A fleet of equal replicas."""

    tensor_parallel: int
    replicas: int
    gpus: int
    gpus_with_spare: int  # with one more replica, so that one may fail
    kv_room_gib: float  # of all replicas
    interactivity: float  # tokens a second, for each call
    prefill_share: float  # of each replica's time
    limit: Limit
    sessions_cached: int  # how many idle sessions that room would hold
    kv_gib: float  # what the goal takes


def _needed_kv_bytes(replica: ReplicaSpec, demand: Demand, goal: Goal) -> float:
    if goal is Goal.RUNNING_CALLS:
        return demand.sequences * replica.kv_bytes(demand.context_tokens)
    unshared_bytes = replica.unshared_bytes(demand.session_tokens, demand.shared_tokens)
    return demand.people * unshared_bytes + replica.kv_bytes(demand.shared_tokens)


def _prefill_share(replica: ReplicaSpec, demand: Demand, replicas: int) -> float:
    """Of each replica's time, if every call hits what its session has sent."""
    return demand.calls_per_s / replicas * replica.prefill_s(demand.new_tokens, demand.session_tokens)


def _fleet_interactivity(replica: ReplicaSpec, demand: Demand, replicas: int) -> float:
    """Tokens a second for each call, in the time that prefill leaves."""
    step_s = replica.decode_step_s(math.ceil(demand.sequences / replicas), demand.session_tokens)
    return (1 - _prefill_share(replica, demand, replicas)) / step_s


def _lone_interactivity(replica: ReplicaSpec, demand: Demand) -> float:
    return 1 / replica.decode_step_s(1, demand.session_tokens)


def _layout(replica: ReplicaSpec, demand: Demand, goal: Goal) -> Layout | None:
    """None if no number of such replicas would do."""
    room_bytes = replica.kv_room_bytes(demand.session_tokens)
    unshared_bytes = replica.unshared_bytes(demand.session_tokens, demand.shared_tokens)
    sequences_each = room_bytes // replica.kv_bytes(demand.context_tokens)
    sessions_each = (room_bytes - replica.kv_bytes(demand.shared_tokens)) // unshared_bytes
    if sequences_each < 1 or _lone_interactivity(replica, demand) <= demand.interactivity:
        return None

    replicas_for_memory = math.ceil(demand.sequences / sequences_each)
    if goal is Goal.IDLE_SESSIONS:
        if sessions_each < 1:
            return None
        replicas_for_memory = max(replicas_for_memory, math.ceil(demand.people / sessions_each))

    replicas = replicas_for_memory
    while _fleet_interactivity(replica, demand, replicas) < demand.interactivity:
        replicas += 1 + replicas // 200  # longer strides in a huge fleet
    prefill_share = _prefill_share(replica, demand, replicas)
    speed_limit = Limit.PREFILL if prefill_share > 0.5 else Limit.DECODE_BANDWIDTH
    return Layout(
        tensor_parallel=replica.tensor_parallel,
        replicas=replicas,
        gpus=replica.tensor_parallel * replicas,
        gpus_with_spare=replica.tensor_parallel * (replicas + 1),
        kv_room_gib=room_bytes * replicas / GIB,
        interactivity=_fleet_interactivity(replica, demand, replicas),
        prefill_share=prefill_share,
        limit=speed_limit if replicas > replicas_for_memory else Limit.KV_CACHE,
        sessions_cached=int(max(0, sessions_each) * replicas),
        kv_gib=_needed_kv_bytes(replica, demand, goal) / GIB,
    )


def _why_impossible(largest: ReplicaSpec, demand: Demand) -> str:
    if largest.kv_room_bytes(demand.session_tokens) < largest.kv_bytes(
        max(demand.context_tokens, demand.session_tokens)
    ):
        return (
            f"A replica of {largest.tensor_parallel} such GPUs cannot hold the weights and one sequence of "
            f"{demand.context_tokens:,.0f} tokens. Try --kv-dtype fp8, smaller --weights, a larger GPU or "
            "--tensor-parallel."
        )
    return (
        f"Even one call alone on {largest.tensor_parallel} such GPUs gets only about "
        f"{_lone_interactivity(largest, demand):.0f} tokens/s. Lower --interactivity."
    )


def best_layout(candidates: list[ReplicaSpec], demand: Demand, goal: Goal) -> Layout:
    """The fewest GPUs, and of those the smallest replicas, whose spare costs least."""
    layouts = [_layout(replica, demand, goal) for replica in candidates]
    possible = [layout for layout in layouts if layout is not None]
    if not possible:
        raise NoLayout(_why_impossible(candidates[-1], demand))
    return min(possible, key=lambda layout: layout.gpus)
