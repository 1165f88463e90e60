"""Steps that an engine makes one after another, with the same calls."""

import math
from dataclasses import dataclass, field

from loadgen.twin.request import Request


@dataclass(slots=True)
class Span:
    """One step if it holds prefill. Otherwise it may have many, each a little longer as the contexts grow."""

    start_s: float
    calls: int  # that decode
    decode_w: float  # the power drawn while it decodes
    first_step_s: float
    steps: int = 1
    growth_s: float = 0.0  # of each step over the one before
    prefill_s: float = 0.0  # what its step takes beyond its decode alone
    chunks: dict[Request, int] = field(default_factory=dict)  # the prompt tokens that it computes

    def seconds(self, steps: int) -> float:
        """Of its first so many steps."""
        return steps * (self.first_step_s + self.growth_s * (steps - 1) / 2)

    @property
    def end_s(self) -> float:
        return self.start_s + self.seconds(self.steps)

    @property
    def decode_s(self) -> float:
        return self.seconds(self.steps) - self.prefill_s

    def steps_by(self, at_s: float) -> float:
        """How many steps fit before then, with the part of one that is under way. It is the inverse of `seconds`."""
        elapsed_s = max(0.0, at_s - self.start_s)
        linear_s = self.first_step_s - self.growth_s / 2
        return 2 * elapsed_s / (linear_s + math.sqrt(linear_s**2 + 2 * self.growth_s * elapsed_s))

    def end_after(self, at_s: float, more_steps: int = 0) -> None:
        """Drop the steps after the one that is under way then, but for `more_steps` of them."""
        if at_s < self.end_s:
            self.steps = min(self.steps, max(1, math.ceil(self.steps_by(at_s)) + more_steps))
