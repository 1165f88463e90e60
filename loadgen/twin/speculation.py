"""How many tokens each decode step gives a call."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from random import Random

from loadgen.twin.settings import FleetSettings


def tokens_after_steps(output_tokens: int, settings: FleetSettings, rng: Random) -> Sequence[int]:
    """A reply's length after 0, 1, 2 ... steps, until it is whole. The step that ends its prefill gives one token."""
    if not settings.speculation:
        return range(output_tokens + 1)
    gains = range(1, settings.draft_tokens + 2)
    chance_of_at_most = [1 - settings.acceptance**gain for gain in gains[:-1]] + [1.0]
    drawn = rng.choices(gains, cum_weights=chance_of_at_most, k=output_tokens)
    lengths = [0, *accumulate(drawn, initial=1)]
    return [*lengths[: bisect_left(lengths, output_tokens)], output_tokens]
