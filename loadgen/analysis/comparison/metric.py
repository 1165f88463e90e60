"""One row of a comparison: a metric in both arms, its change, and its verdict."""

from dataclasses import dataclass
from enum import StrEnum

from loadgen.errors import ExitStatus
from loadgen.store.records import inlined, omitted_if_none


class Verdict(StrEnum):
    PASS = "pass"  # the whole interval is within the tolerance
    REGRESSION = "regression"  # the whole interval is beyond it
    INCONCLUSIVE = "inconclusive"
    NOT_MEASURED = "not_measured"  # in either arm; never the verdict of a whole comparison

    @property
    def exit_status(self) -> ExitStatus:
        return {Verdict.PASS: ExitStatus.OK, Verdict.REGRESSION: ExitStatus.REGRESSION}.get(
            self, ExitStatus.INCONCLUSIVE
        )


class MetricName(StrEnum):
    """In the order of the report."""

    # From the cost rounds of an `ab --budget`
    PREFILL_SHORT = "prefill_short"  # what a cold prompt adds to the least TTFT
    PREFILL_MEDIUM = "prefill_medium"
    PREFILL_LONG = "prefill_long"
    DECODE_ALONE = "decode_alone"  # TPOT
    DECODE_BATCH = "decode_batch"
    DECODE_LONG = "decode_long"
    DECODE_LONG_BATCH = "decode_long_batch"
    CACHED_TTFT = "cached_ttft"  # of the long prompt
    GATEWAY_TIME = "gateway_time"  # the part of that which the gateway reports as its own
    LEAST_TTFT = "least_ttft"  # of a tiny prompt
    CACHE_REUSE = "cache_reuse"  # the share of repeated prompts that hit
    CACHE_SIZE = "cache_size"  # tokens, over all replicas
    BATCH_REACHED = "batch_reached"  # of calls that were sent together, the share that decoded at once
    SLOWEST_REPLICA = "slowest_replica"  # its prefill and decode times, over those of the base's usual replica

    # From agent traffic
    TTFT_P50 = "ttft_p50"
    TTFT_P95 = "ttft_p95"
    TTFT_P99 = "ttft_p99"
    TPOT_P50 = "tpot_p50"
    TPOT_P95 = "tpot_p95"
    TPOT_P99 = "tpot_p99"
    TURN_P50 = "turn_p50"
    TURN_P95 = "turn_p95"
    TURN_P99 = "turn_p99"
    CALL_MEAN = "call_mean"  # the time of a whole call; only with a budget
    THROUGHPUT = "throughput"  # output tokens a second
    CACHE_HIT_RATE = "cache_hit_rate"
    FAILURE_RATE = "failure_rate"
    STALL_RATE = "stall_rate"  # the share of the window; present only where an arm stalled
    ENERGY_PER_TOKEN = "energy_per_token"  # joules for an output token


# Those of a ranking, and of a history
HEADLINE_METRICS = (
    MetricName.TTFT_P50,
    MetricName.TTFT_P95,
    MetricName.TPOT_P50,
    MetricName.TPOT_P95,
    MetricName.THROUGHPUT,
    MetricName.CACHE_HIT_RATE,
    MetricName.FAILURE_RATE,
)


class Latency(StrEnum):
    """The times whose percentiles are compared. Each value names a column of a trial's tables."""

    TTFT = "ttft"
    TPOT = "tpot"
    TURN = "turn"

    def at(self, percentile: int) -> MetricName:
        return MetricName(f"{self}_p{percentile}")

    @property
    def metrics(self) -> list[MetricName]:
        return [self.at(percentile) for percentile in PERCENTILES]


PERCENTILES = (50, 95, 99)


@dataclass(frozen=True)
class Difference:
    """New minus base, with its interval. The rates are judged by this, since a ratio to 0 failures has no meaning."""

    difference: float | None
    difference_low: float | None
    difference_high: float | None


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A figure is None where it is not known, and an end of an interval where it has no bound."""

    base: float | None = None
    new: float | None = None
    ratio: float | None = None  # new over base
    low: float | None = None  # the interval of the ratio
    high: float | None = None
    points: Difference | None = inlined(default=None)  # for a rate
    verdict: Verdict
    better: bool = False  # the whole interval is on the good side of no change
    more_running: float | None = None  # how many times as much running should give a verdict
    note: str = ""
    tolerance: float | None = omitted_if_none()  # None where it was not judged
    size: str | None = omitted_if_none()  # to show: of a cost's calls, or the load that it holds for
    gates: bool = True  # whether it counts in the verdict of the comparison


Metrics = dict[MetricName, Metric]
