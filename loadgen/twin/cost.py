"""What one engine step costs."""

import math
from typing import NamedTuple

import numpy as np

from loadgen.twin.settings import SimSettings

_TILE_CALLS = 8  # the roofline form pads a decode batch to a multiple of this
_DECODE_TOKEN_WEIGHT = 4  # and counts each of its tokens as this many prefilled ones


class PrefillChunk(NamedTuple):
    """The part of one prompt that a step computes."""

    done_tokens: int  # before it
    tokens: int


class StepCost(NamedTuple):
    prefill_s: float
    decode_s: float


def _step_seconds(settings: SimSettings, contexts: list[int], chunks: list[PrefillChunk]) -> float:
    attention_pairs = sum(chunk.tokens * (chunk.done_tokens + chunk.tokens / 2) for chunk in chunks)
    attention_s = attention_pairs * settings.attention_s
    memory_s = settings.step_s + sum(contexts) * settings.context_s
    prefilled = sum(chunk.tokens for chunk in chunks)
    drafted = len(contexts) * settings.draft_tokens if settings.speculation else 0
    if settings.cost_form == "additive":
        return memory_s + (len(contexts) + drafted + prefilled) * settings.token_s + attention_s
    # Arithmetic hides behind memory traffic, batches are padded to whole tiles, and the longest context straggles.
    padded_batch = math.ceil(len(contexts) / _TILE_CALLS) * _TILE_CALLS
    compute_s = (padded_batch * _DECODE_TOKEN_WEIGHT + drafted + prefilled) * settings.token_s + attention_s
    straggler_s = max(contexts, default=0) * settings.context_s / 2
    return math.hypot(memory_s + straggler_s, compute_s)


def step_cost(settings: SimSettings, contexts: list[int], chunks: list[PrefillChunk]) -> StepCost:
    """Decode gets what the step would have taken alone, and prefill the rest.

    `contexts` has the length in tokens of each decoding call.
    """
    decode_s = _step_seconds(settings, contexts, []) if contexts else 0.0
    prefill_s = _step_seconds(settings, contexts, chunks) - decode_s if chunks else 0.0
    return StepCost(prefill_s * settings.cost_scale, decode_s * settings.cost_scale)


def decode_watts(settings: SimSettings, batch: int) -> float:
    """Between the given batch sizes, power rises with the logarithm of the batch."""
    if not settings.decode_w_by_batch:
        return settings.decode_w
    batches = sorted(settings.decode_w_by_batch)
    watts = [settings.decode_w_by_batch[size] for size in batches]
    return float(np.interp(math.log(max(1, batch)), np.log(batches), watts))
