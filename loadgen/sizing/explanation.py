"""Each step of the arithmetic, in words."""

from dataclasses import replace
from typing import NamedTuple

from loadgen.sizing.demand import Concurrency, Demand
from loadgen.sizing.gateway import GatewaySize
from loadgen.sizing.layout import BANDWIDTH_EFFICIENCY, GIB, USABLE_MEMORY, Layout, Limit, ReplicaSpec

_MIB = 1 << 20


class Step(NamedTuple):
    title: str
    text: str


def _kv_per_token(replica: ReplicaSpec) -> str:
    model = replica.model
    if model.latent:
        shape = f"{model.layers} layers x {model.head_size} latent values"
    else:
        shape = f"2 x {model.layers} layers x {model.kv_heads} KV heads x {model.head_size}"
    text = f"{shape} x {replica.kv_value_bytes} B = {replica.kv_bytes(1) / _MIB:.4g} MiB"
    if model.sliding_layers:
        text += f"; {model.sliding_layers} of the layers keep only the last {model.sliding_window:,}"
    return text


def _sequences(concurrency: Concurrency, demand: Demand) -> str:
    source = "given" if concurrency.duty_cycle_given else "from calls"
    return (
        f"{concurrency.people:,} people x duty cycle {concurrency.duty_cycle:.3g} ({source}) x "
        f"{concurrency.in_flight:g} in flight = {concurrency.mean_sequences:.3g}; with a 20% margin, "
        f"{demand.sequences:,}"
    )


def _running_kv(replica: ReplicaSpec, demand: Demand, running: Layout) -> str:
    sequence_gib = replica.kv_bytes(demand.context_tokens) / GIB
    return (
        f"{demand.context_tokens:,.0f} tokens take {sequence_gib:.1f} GiB; x {demand.sequences:,} = "
        f"{running.kv_gib:.1f} GiB"
    )


def _fleet(replica: ReplicaSpec, layout: Layout) -> str:
    size = layout.tensor_parallel
    replica = replace(replica, tensor_parallel=size)
    copies = f", over {replica.cache_copies:g} copies of the cache" if replica.cache_copies > 1 else ""
    return (
        f"{layout.gpus} {replica.gpu.name} ({layout.replicas} x tensor parallelism {size}), and "
        f"{layout.gpus_with_spare} with a spare replica. "
        f"A replica has {size} x {replica.gpu.memory_bytes / 1e9:g} GB x {USABLE_MEMORY} - "
        f"{replica.model.weights_bytes / 1e9:.4g} GB{copies} = {replica.kv_room_bytes / GIB:.1f} GiB for KV"
    )


def _running_fleet(replica: ReplicaSpec, demand: Demand, running: Layout) -> str:
    text = f"{_fleet(replica, running)}."
    if running.sessions_cached < demand.people:
        text += f" That keeps only {running.sessions_cached:,} of the {demand.people:,} sessions cached."
    return text


def _cached_kv(demand: Demand, cached: Layout) -> str:
    sharing = f" beyond a shared prefix of {demand.shared_tokens:,.0f}" if demand.shared_tokens else ", unshared"
    unshared_tokens = demand.session_tokens - demand.shared_tokens
    return f"{demand.people:,} sessions of {unshared_tokens:,.0f} tokens{sharing} = {cached.kv_gib:.1f} GiB"


def _decode(replica: ReplicaSpec, demand: Demand, running: Layout, cached: Layout) -> str:
    text = (
        f"at {BANDWIDTH_EFFICIENCY} of {replica.gpu.bandwidth / 1e12:.3g} TB/s a GPU: "
        f"{running.interactivity:.0f} tokens/s on the first fleet and {cached.interactivity:.0f} on the second; "
        f"{demand.interactivity:g} wanted"
    )
    if Limit.DECODE_BANDWIDTH in (running.limit, cached.limit):
        text += "; replicas were added for it"
    return text


def _gateway(gateway: GatewaySize) -> str:
    workers = "workers" if gateway.workers_each > 1 else "worker"
    return (
        f"{gateway.calls_per_s:.3g} calls/s x {gateway.counting_s * 1000:.0f} ms to count tokens, "
        f"{gateway.at_a_time} at a time: {gateway.replicas} replicas of {gateway.workers_each} {workers}; "
        f"{gateway.vcpus} vCPUs, {gateway.memory_gib} GiB and {gateway.postgres_connections} Postgres connections"
    )


def explain(
    replica: ReplicaSpec,
    concurrency: Concurrency,
    demand: Demand,
    running: Layout,
    cached: Layout,
    gateway: GatewaySize,
) -> list[Step]:
    """`replica` gives the model and the GPU. Each layout has its own tensor parallelism."""
    return [
        Step("KV per token", _kv_per_token(replica)),
        Step("Sequences", _sequences(concurrency, demand)),
        Step("Running KV", _running_kv(replica, demand, running)),
        Step("Running only", _running_fleet(replica, demand, running)),
        Step("Cached KV", _cached_kv(demand, cached)),
        Step("Idle cached", _fleet(replica, cached)),
        Step("Decode", _decode(replica, demand, running, cached)),
        Step("Gateway", _gateway(gateway)),
    ]
