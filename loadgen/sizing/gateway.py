"""The gateway's workers. What limits them is counting the tokens of long prompts."""

import math
from dataclasses import dataclass
from itertools import pairwise

_COUNTING_MS = ((0, 0.0), (50_000, 46.0), (75_000, 53.0), (100_000, 100.0))
_COUNTING_SLOTS = 4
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


def _counting_s(tokens: float) -> float:
    """Between the published figures, and along the last two of them for a longer prompt."""
    segments = list(pairwise(_COUNTING_MS))
    low, high = next(((low, high) for low, high in segments if tokens <= high[0]), segments[-1])
    return (low[1] + (high[1] - low[1]) * (tokens - low[0]) / (high[0] - low[0])) / 1000


def size_gateway(calls_per_s: float, prompt_tokens: float, margin: float) -> GatewaySize:
    counting_s = _counting_s(prompt_tokens)
    workers_each = max(1, math.ceil(calls_per_s * margin * counting_s / _COUNTING_SLOTS))
    workers = workers_each * _REPLICAS
    return GatewaySize(
        replicas=_REPLICAS,
        workers_each=workers_each,
        calls_per_s=calls_per_s,
        counting_s=counting_s,
        at_a_time=_COUNTING_SLOTS,
        vcpus=workers,
        memory_gib=4 * workers,
        postgres_connections=10 * workers,
    )
