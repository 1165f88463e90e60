"""What one engine step costs."""

import math

import numpy as np

from loadgen.twin.settings import SimSettings

_TILE = 8


def _seconds(settings: SimSettings, contexts: list[int], chunks: list[tuple[int, int]]) -> float:
    attention_s = sum(tokens * (done + tokens / 2) for done, tokens in chunks) * settings.attention_s
    prefilled, memory_s = sum(tokens for _, tokens in chunks), settings.step_s + sum(contexts) * settings.context_s
    drafted = len(contexts) * settings.draft_tokens if settings.speculation else 0
    if settings.cost_form == "additive":
        return memory_s + (len(contexts) + drafted + prefilled) * settings.token_s + attention_s
    # Arithmetic hides behind memory traffic, batches are padded to whole tiles, and the longest context straggles.
    compute_s = (math.ceil(len(contexts) / _TILE) * _TILE * 4 + drafted + prefilled) * settings.token_s + attention_s
    return math.hypot(memory_s + max(contexts, default=0) * settings.context_s / 2, compute_s)


def step_cost(settings: SimSettings, contexts: list[int], chunks: list[tuple[int, int]]) -> tuple[float, float]:
    """Prefill and decode seconds. Decode gets what the step would have taken alone, and prefill the rest.

    `contexts` has the length of each decoding call, and `chunks` the tokens done and to do of each prefilling one.
    """
    decode_s = _seconds(settings, contexts, []) if contexts else 0.0
    prefill_s = _seconds(settings, contexts, chunks) - decode_s if chunks else 0.0
    return prefill_s * settings.cost_scale, decode_s * settings.cost_scale


def decode_watts(settings: SimSettings, batch: int) -> float:
    """Between the given batch sizes, power rises with the logarithm of the batch."""
    if not settings.decode_w_by_batch:
        return settings.decode_w
    batches, watts = zip(*sorted(settings.decode_w_by_batch.items()), strict=True)
    return float(np.interp(math.log(max(1, batch)), np.log(batches), watts))
