"""How much worse an arm may be."""

from pydantic import Field

from loadgen.analysis.comparison.metric import Latency, MetricName
from loadgen.config.validation import Share, Strict


class Tolerance(Strict):
    """How much worse the new arm may be: as a share of the base, or in points for the two rates."""

    median: Share = 0.10
    tail: Share = 0.15
    throughput: Share = Field(default=0.10, lt=1)
    energy: Share = 0.10
    hit_rate: Share = 0.02
    failures: Share = 0.01


# Which field of `Tolerance` each metric has to itself or shares. Stalls borrow that of failures.
LIMIT_OF_METRIC = {
    **{latency.at(50): "median" for latency in Latency},
    **{latency.at(95): "tail" for latency in Latency},
    **{latency.at(99): "tail" for latency in Latency},
    MetricName.THROUGHPUT: "throughput",
    MetricName.ENERGY_PER_TOKEN: "energy",
    MetricName.CACHE_HIT_RATE: "hit_rate",
    MetricName.FAILURE_RATE: "failures",
}
