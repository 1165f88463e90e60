"""The GPUs and the gateway for a team."""

import math
import shlex
from dataclasses import dataclass, replace

from loadgen.errors import BadInput
from loadgen.sizing.demand import Concurrency, Demand
from loadgen.sizing.explanation import Step, explain
from loadgen.sizing.gateway import GatewaySize, size_gateway
from loadgen.sizing.gpus import choose_gpu
from loadgen.sizing.layout import GIB, Goal, Layout, best_layout, possible_replicas
from loadgen.sizing.model import Model
from loadgen.sizing.model_config import find_model
from loadgen.sizing.settings import SizeSettings
from loadgen.sizing.traffic import Traffic

MARGIN = 1.2  # over the mean load


@dataclass(frozen=True)
class FleetEstimate:
    """What `loadgen size --json` prints."""

    estimated: bool  # always true: nothing here was measured
    gpu: str
    model: str
    kv_bytes_per_token: float
    duty_cycle: float
    mean_sequences: float  # calls in flight, of the whole team
    sequences: int  # with the margin
    sequence_gib: float  # the KV cache held for each
    running: Layout  # the fleet that holds the running calls
    cached: Layout  # the fleet that keeps idle sessions cached too
    gateway: GatewaySize
    sweep: str  # the command that would test the estimate
    notes: list[str]
    steps: list[Step]


def _named_or_described_model(settings: SizeSettings) -> Model:
    if settings.model and not (settings.layers or settings.kv_heads or settings.head_size):
        return find_model(settings.model)
    if not settings.model and settings.layers and settings.kv_heads and settings.head_size:
        return Model(
            name="given model", layers=settings.layers, kv_heads=settings.kv_heads, head_size=settings.head_size
        )
    raise BadInput("Give --model (a preset or a config.json), or else --layers, --kv-heads and --head-size.")


def _model(settings: SizeSettings) -> Model:
    model = _named_or_described_model(settings)
    if settings.weights:
        return replace(model, weights_bytes=settings.weights, weights_estimated=False)
    if not model.weights_bytes:
        raise BadInput("The size of the model's weights is not known. Give --weights, such as 30GB.")
    return model


def _concurrency(settings: SizeSettings, traffic: Traffic) -> Concurrency:
    if settings.in_flight and not settings.duty_cycle:
        raise BadInput("--in-flight goes with --duty-cycle. One that is measured from calls already counts them all.")
    return Concurrency(
        people=settings.people,
        duty_cycle=settings.duty_cycle or traffic.duty_cycle,
        duty_cycle_given=bool(settings.duty_cycle),
        in_flight=settings.in_flight or 1.0,
    )


def _demand(settings: SizeSettings, traffic: Traffic, concurrency: Concurrency) -> Demand:
    """The workload's lengths fill in what the flags leave out, but say nothing of a session whose length is given."""
    session_tokens: float
    shared_tokens: float
    long_tokens: float
    if settings.session_tokens:
        session_tokens = settings.session_tokens
        shared_tokens = 0
        long_tokens = session_tokens
    else:
        session_tokens = min(traffic.mean_tokens, settings.context or math.inf)
        shared_tokens = min(traffic.shared_tokens, session_tokens / 2)
        long_tokens = max(session_tokens, traffic.long_tokens)
    if settings.shared_prefix is not None:
        shared_tokens = settings.shared_prefix
    if shared_tokens >= session_tokens:
        raise BadInput(f"--shared-prefix must be below a session's {session_tokens:,.0f} tokens.")
    return Demand(
        people=settings.people,
        sequences=math.ceil(concurrency.mean_sequences * MARGIN - 1e-9),
        context_tokens=settings.context or long_tokens,
        session_tokens=session_tokens,
        shared_tokens=shared_tokens,
        interactivity=settings.interactivity,
    )


def _calls_per_s(concurrency: Concurrency, traffic: Traffic) -> float:
    """The workload's rate, scaled to the calls that the team has in flight."""
    at_workloads_pace = concurrency.people * traffic.calls_per_s
    return at_workloads_pace * concurrency.duty_cycle * concurrency.in_flight / traffic.duty_cycle


def _sweep_command(workload: str, users: int, interactivity: float) -> str:
    slos = ["--slo", "ttft.p95<5s", "--slo", f"interactivity.p10>{interactivity:g}"]
    return shlex.join(["loadgen", "sweep", workload, "--target", "URL", "--users", str(users), *slos])


def _notes(traffic: Traffic, demand: Demand, model: Model, sweep_users: int) -> list[str]:
    notes = [f"What was not given comes from {traffic.source}.", *traffic.notes]
    other_lengths = abs(demand.session_tokens / traffic.mean_tokens - 1) > 0.1
    if sweep_users != demand.people or other_lengths:
        notes.append(
            "The sweep plays that workload's lengths and pauses, not those given: use a profile that has them."
        )
    if model.weights_estimated:
        notes.append("The weights are estimated from config.json; --weights gives their real size.")
    notes.append(
        "Only the second fleet delivers an agent's hit rate, and only with session affinity. Prefill is not checked."
    )
    return notes


def estimate_fleet(settings: SizeSettings, traffic: Traffic) -> FleetEstimate:
    concurrency = _concurrency(settings, traffic)
    gpu = choose_gpu(settings.gpu, settings.gpu_memory, settings.gpu_bandwidth)
    model = _model(settings)
    demand = _demand(settings, traffic, concurrency)

    candidates = possible_replicas(model, gpu, settings.kv_value_bytes, settings.tensor_parallel)
    running = best_layout(candidates, demand, Goal.RUNNING_CALLS)
    cached = best_layout(candidates, demand, Goal.IDLE_SESSIONS)
    gateway = size_gateway(_calls_per_s(concurrency, traffic), demand.session_tokens, MARGIN)

    # So many of the workload's users keep as many calls in flight as the team does.
    sweep_users = max(1, round(concurrency.mean_sequences / traffic.duty_cycle))
    return FleetEstimate(
        estimated=True,
        gpu=gpu.name,
        model=model.name,
        kv_bytes_per_token=model.kv_bytes(1, settings.kv_value_bytes),
        duty_cycle=concurrency.duty_cycle,
        mean_sequences=concurrency.mean_sequences,
        sequences=demand.sequences,
        sequence_gib=model.kv_bytes(demand.context_tokens, settings.kv_value_bytes) / GIB,
        running=running,
        cached=cached,
        gateway=gateway,
        sweep=_sweep_command(settings.workload, sweep_users, settings.interactivity),
        notes=_notes(traffic, demand, model, sweep_users),
        steps=explain(candidates[0], concurrency, demand, running, cached, gateway),
    )
