"""The gateway's workers. What limits them is counting the tokens of long prompts."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass

from loadgen.servers.registry import DEFAULT_GATEWAY

_REPLICAS = 2  # each can carry all the calls, so that one may fail


@dataclass(frozen=True)
class GatewaySize:
    replicas: int
    workers_each: int
    calls_per_s: float
    counting_s: float  # for the tokens of one prompt
    at_a_time: int  # prompts that one worker counts at once
    vcpus: int  # this and the next two are for all replicas together
    memory_gib: int
    postgres_connections: int


def _counting_s(counting_ms: Mapping[int, float], tokens: float) -> float:
    """Between the published figures, and along the last two of them for a longer prompt."""
    lengths = sorted(counting_ms)
    above = bisect_left(lengths, tokens, lo=1, hi=len(lengths) - 1)
    shorter = lengths[above - 1]
    longer = lengths[above]
    extra_ms = (counting_ms[longer] - counting_ms[shorter]) * (tokens - shorter) / (longer - shorter)
    return (counting_ms[shorter] + extra_ms) / 1000


def size_gateway(calls_per_s: float, prompt_tokens: float, margin: float, least_slots: int = 0) -> GatewaySize:
    """`least_slots` is how many prompts it must count at once, if that is known."""
    worker = DEFAULT_GATEWAY.worker
    counting_s = _counting_s(worker.counting_ms, prompt_tokens)
    slots = max(1, least_slots, calls_per_s * margin * counting_s)
    workers_each = math.ceil(slots / worker.counting_slots)
    workers = workers_each * _REPLICAS
    return GatewaySize(
        replicas=_REPLICAS,
        workers_each=workers_each,
        calls_per_s=calls_per_s,
        counting_s=counting_s,
        at_a_time=worker.counting_slots,
        vcpus=worker.vcpus * workers,
        memory_gib=worker.memory_gib * workers,
        postgres_connections=worker.postgres_connections * workers,
    )
