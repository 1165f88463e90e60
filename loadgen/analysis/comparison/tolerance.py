"""How much worse an arm may be."""

from pydantic import Field

from loadgen.config.validation import Share, Strict


class Tolerance(Strict):
    """How much worse the new arm may be: as a share of the base, or in points for the two rates."""

    median: Share = 0.10
    tail: Share = 0.15
    throughput: Share = Field(default=0.10, lt=1)
    energy: Share = 0.10
    hit_rate: Share = 0.02
    failures: Share = 0.01
