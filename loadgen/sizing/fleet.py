"""The GPUs and the gateway for a team."""

import math
import shlex
from itertools import pairwise
from typing import Any

from loadgen.errors import BadInput
from loadgen.sizing.inputs import Question, Traffic
from loadgen.sizing.need import GIB, Need
from loadgen.sizing.steps import steps

MARGIN = 1.2
# LiteLLM's published figures: milliseconds to count the tokens of a prompt, four calls at a time in each worker.
_COUNTING_MS = ((0, 0.0), (50_000, 46.0), (75_000, 53.0), (100_000, 100.0))
_COUNTING_SLOTS, _GATEWAY_REPLICAS = 4, 2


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
        "at_a_time": _COUNTING_SLOTS,
    }
    return figures | {"vcpus": total, "memory_gib": 4 * total, "postgres_connections": 10 * total}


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
    need = Need(model, question, memory, bandwidth, math.ceil(mean * MARGIN - 1e-9), context, tokens, shared)
    slos = ["--slo", "ttft.p95<5s", "--slo", f"interactivity.p10>{question.interactivity:g}"]
    users = max(1, round(mean / traffic.duty_cycle))  # of the workload, who keep as many calls in flight
    unlike = bool(users != question.people or abs(tokens / traffic.mean_tokens - 1) > 0.1)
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
    return answer | {"steps": steps(need, answer, f"duty cycle {duty:.3g} ({source}) x {in_flight:g} in flight")}
