"""The GPUs and the gateway for a team, with each step of the arithmetic."""

import math
import shlex
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from loadgen.errors import BadInput
from loadgen.sizing.inputs import Question, Traffic
from loadgen.sizing.model import Model

MARGIN, USABLE, BANDWIDTH_EFFICIENCY = 1.2, 0.90, 0.55
GIB, MIB = 1 << 30, 1 << 20
# LiteLLM's published figures: milliseconds to count the tokens of a prompt, four calls at a time in each worker.
_COUNTING_MS = ((0, 0.0), (50_000, 46.0), (75_000, 53.0), (100_000, 100.0))
_COUNTING_SLOTS, _GATEWAY_REPLICAS = 4, 2


@dataclass(frozen=True)
class _Need:
    """What the fleet must hold and do."""

    model: Model
    question: Question
    memory: float
    bandwidth: float
    sequences: int
    context: float
    session_tokens: float
    shared_tokens: float

    def kv(self, tokens: float) -> float:
        return self.model.kv_bytes(tokens, self.question.value_bytes)

    def room(self, gpus: int) -> float:
        return (gpus * self.memory * USABLE - (self.model.weights_bytes or 0)) / self.model.copies(gpus)

    @property
    def own_bytes(self) -> float:
        """Of one session. What sliding layers hold of a long one is all its own."""
        if not self.model.sliding_layers:
            return self.kv(self.session_tokens - self.shared_tokens)
        full = (self.model.layers - self.model.sliding_layers) * self.model.layer_bytes(self.question.value_bytes)
        return self.kv(self.session_tokens) - full * self.shared_tokens

    def speed(self, gpus: int, replicas: int) -> float:
        batch = math.ceil(self.sequences / replicas)
        read = self.model.read_bytes(batch) + batch * self.kv(self.session_tokens) * self.model.copies(gpus)
        return gpus * self.bandwidth * BANDWIDTH_EFFICIENCY / read

    def layout(self, gpus: int, cached: bool) -> dict[str, Any] | None:
        room, wanted = self.room(gpus), self.question.interactivity
        running, idle = room // self.kv(self.context), (room - self.kv(self.shared_tokens)) // self.own_bytes
        if running < 1 or (cached and idle < 1) or self.speed(gpus, self.sequences) < wanted:
            return None
        for_memory = replicas = max(
            math.ceil(self.sequences / running), math.ceil(self.question.people / idle) if cached else 1
        )
        while self.speed(gpus, replicas) < wanted:
            replicas += 1 + replicas // 200
        return {
            "tensor_parallel": gpus,
            "replicas": replicas,
            "gpus": gpus * replicas,
            "gpus_with_spare": gpus * (replicas + 1),
            "kv_room_gib": room * replicas / GIB,
            "interactivity": self.speed(gpus, replicas),
            "limit": "decode_bandwidth" if replicas > for_memory else "kv_cache",
            "sessions_cached": int(max(0, idle) * replicas),
        }

    def best(self, cached: bool) -> dict[str, Any]:
        """The fewest GPUs, and of those the smallest replicas, whose spare costs least."""
        given = self.question.tensor_parallel
        sizes = [given] if given else [gpus for gpus in (1, 2, 4, 8) if self.model.heads % gpus == 0]
        if layouts := [layout for gpus in sizes if (layout := self.layout(gpus, cached))]:
            return min(layouts, key=lambda layout: layout["gpus"])
        if self.room(sizes[-1]) < self.kv(max(self.context, self.session_tokens)):
            raise BadInput(
                f"A replica of {sizes[-1]} such GPUs cannot hold the weights and one sequence of {self.context:,.0f} "
                "tokens. Try --kv-dtype fp8, smaller --weights, a larger GPU or --tensor-parallel."
            )
        fastest = self.speed(sizes[-1], self.sequences)
        raise BadInput(
            f"Even one call alone on {sizes[-1]} such GPUs gets only about {fastest:.0f} tokens/s. Lower "
            "--interactivity."
        )


def _gateway(calls_per_s: float, tokens: float) -> dict[str, Any]:
    """Each replica can carry all the calls, so that one may fail."""
    (x0, y0), (x1, y1) = next((pair for pair in pairwise(_COUNTING_MS) if tokens <= pair[1][0]), _COUNTING_MS[-2:])
    counting_s = (y0 + (y1 - y0) * (tokens - x0) / (x1 - x0)) / 1000
    workers = max(1, math.ceil(calls_per_s * MARGIN * counting_s / _COUNTING_SLOTS))
    total = workers * _GATEWAY_REPLICAS
    figures = {
        "replicas": _GATEWAY_REPLICAS,
        "workers_each": workers,
        "calls_per_s": calls_per_s,
        "counting_s": counting_s,
    }
    return figures | {"vcpus": total, "memory_gib": 4 * total, "postgres_connections": 10 * total}


def _kv_step(model: Model, value_bytes: int) -> str:
    shape = f"{model.head_size} latent values" if model.latent else f"{model.kv_heads} KV heads x {model.head_size}"
    size = f"{model.kv_bytes(1, value_bytes) / MIB:.4g} MiB"
    sliding = (
        f"; {model.sliding_layers} of the layers keep only the last {model.window:,}" if model.sliding_layers else ""
    )
    return f"{'' if model.latent else '2 x '}{model.layers} layers x {shape} x {value_bytes} B = {size}{sliding}"


def _in_words(layout: dict[str, Any], card: str, need: _Need) -> str:
    size = layout["tensor_parallel"]
    repeated = f", over {need.model.copies(size):g} copies of the cache" if need.model.copies(size) > 1 else ""
    return (
        f"{layout['gpus']} {card} ({layout['replicas']} x tensor parallelism {size}), and "
        f"{layout['gpus_with_spare']} with a spare replica. "
        f"A replica has {size} x {need.memory / 1e9:g} GB x {USABLE} - {(need.model.weights_bytes or 0) / 1e9:.4g} "
        f"GB{repeated} = {need.room(size) / GIB:.1f} GiB for KV"
    )


def _steps(need: _Need, answer: dict[str, Any], duty: str) -> list[tuple[str, str]]:
    question, running, cached, gateway = need.question, answer["running"], answer["cached"], answer["gateway"]
    shared = f" beyond a shared prefix of {need.shared_tokens:,.0f}" if need.shared_tokens else ", unshared"
    short = f" That keeps only {running['sessions_cached']:,} of the {question.people:,} sessions cached." * (
        running["sessions_cached"] < question.people
    )
    speeds = (
        f"{running['interactivity']:.0f} tokens/s on the first fleet and {cached['interactivity']:.0f} on the second"
    )
    added = "; replicas were added for it" if "decode_bandwidth" in (running["limit"], cached["limit"]) else ""
    return [
        ("KV per token", _kv_step(need.model, question.value_bytes)),
        (
            "Sequences",
            f"{question.people:,} people x {duty} = {answer['mean_sequences']:.3g}; with a 20% margin, "
            f"{need.sequences:,}",
        ),
        (
            "Running KV",
            f"{need.context:,.0f} tokens take {answer['sequence_gib']:.1f} GiB; x {need.sequences:,} = "
            f"{running['kv_gib']:.1f} GiB",
        ),
        ("Running only", f"{_in_words(running, answer['gpu'], need)}.{short}"),
        (
            "Cached KV",
            f"{question.people:,} sessions of {need.session_tokens - need.shared_tokens:,.0f} tokens{shared} = "
            f"{cached['kv_gib']:.1f} GiB",
        ),
        ("Idle cached", _in_words(cached, answer["gpu"], need)),
        (
            "Decode",
            f"at {BANDWIDTH_EFFICIENCY} of {need.bandwidth / 1e12:.3g} TB/s a GPU: {speeds}; "
            f"{question.interactivity:g} wanted{added}",
        ),
        (
            "Gateway",
            f"{gateway['calls_per_s']:.3g} calls/s x {gateway['counting_s'] * 1000:.0f} ms to count tokens, "
            f"{_COUNTING_SLOTS} at a time: "
            f"{gateway['replicas']} replicas of {gateway['workers_each']} worker{'s' * (gateway['workers_each'] > 1)}; "
            f"{gateway['vcpus']} vCPUs, {gateway['memory_gib']} GiB and {gateway['postgres_connections']} Postgres "
            "connections",
        ),
    ]


def size(question: Question, traffic: Traffic) -> dict[str, Any]:
    if question.in_flight and not question.duty_cycle:
        raise BadInput("--in-flight goes with --duty-cycle. One that is measured from calls already counts them all.")
    (card, memory, bandwidth), model = question.card(), question.sized_model()
    duty, in_flight = question.duty_cycle or traffic.duty_cycle, question.in_flight or 1.0
    mean = question.people * duty * in_flight
    tokens = question.session_tokens or min(traffic.mean_tokens, question.context or math.inf)
    usual_shared = 0 if question.session_tokens else min(traffic.shared_tokens, tokens / 2)
    if (shared := usual_shared if question.shared_prefix is None else question.shared_prefix) >= tokens:
        raise BadInput(f"--shared-prefix must be below a session's {tokens:,.0f} tokens.")
    context = question.context or max(tokens, 0 if question.session_tokens else traffic.long_tokens)
    need = _Need(model, question, memory, bandwidth, math.ceil(mean * MARGIN - 1e-9), context, tokens, shared)
    slos = ["--slo", "ttft.p95<5s", "--slo", f"interactivity.p10>{question.interactivity:g}"]
    users = max(1, round(mean / traffic.duty_cycle))  # of the workload, who keep as many calls in flight
    unlike = users != question.people or abs(tokens / traffic.mean_tokens - 1) > 0.1
    answer = {
        "estimated": True,
        "gpu": card,
        "model": model.name,
        "kv_bytes_per_token": need.kv(1),
        "duty_cycle": duty,
        "mean_sequences": mean,
        "sequences": need.sequences,
        "sequence_gib": need.kv(context) / GIB,
        "running": need.best(cached=False) | {"kv_gib": need.sequences * need.kv(context) / GIB},
        "cached": need.best(cached=True) | {"kv_gib": (question.people * need.own_bytes + need.kv(shared)) / GIB},
        "gateway": _gateway(question.people * traffic.calls_per_s * duty * in_flight / traffic.duty_cycle, tokens),
        "sweep": shlex.join(["loadgen", "sweep", question.workload, "--target", "URL", "--users", str(users), *slos]),
        "notes": [
            f"What was not given comes from {traffic.source}.",
            *traffic.notes,
            *["The sweep plays that workload's lengths and pauses, not those given: use a profile that has them."]
            * unlike,
            *["The weights are estimated from config.json; --weights gives their real size."] * model.weights_estimated,
            "Only the second fleet delivers an agent's hit rate, and only with session affinity. Prefill is not "
            "checked.",
        ],
    }
    source = "given" if question.duty_cycle else "from calls"
    return answer | {"steps": _steps(need, answer, f"duty cycle {duty:.3g} ({source}) x {in_flight:g} in flight")}
