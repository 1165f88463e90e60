"""A run's figures so far, for Prometheus."""

from prometheus_client import CollectorRegistry

from loadgen.report.run.live_metrics import LiveMetrics
from loadgen.store.drive_status import BUCKET_BOUNDS_S, CallTotals, Histogram, LoadProgress, RunPhase


def test_the_series_follow_the_latest_progress_and_a_count_that_is_not_known_is_left_out():
    metrics = LiveMetrics("chat", simulated=True)
    registry = CollectorRegistry()
    registry.register(metrics)

    def value(name, **labels):
        return registry.get_sample_value(name, {"workload": "chat", "simulated": "true", **labels})

    assert value("loadgen_calls_total", outcome="ok") is None
    one_in_each_bucket = Histogram([1] * (len(BUCKET_BOUNDS_S) + 1), sum_s=9)
    totals = CallTotals(outcomes={"timeout": 2}, prompt_tokens=100, ttft=one_in_each_bucket)
    metrics.update(LoadProgress(RunPhase.MEASURING, in_flight=3, totals=totals))
    assert value("loadgen_calls_in_flight", phase="measuring") == 3
    assert value("loadgen_calls_total", outcome="ok") == 0
    assert value("loadgen_calls_total", outcome="timeout") == 2
    assert value("loadgen_tokens_total", kind="prompt") == 100
    assert value("loadgen_tokens_total", kind="cached") is None
    assert value("loadgen_ttft_seconds_bucket", le="0.002") == 3
    assert value("loadgen_ttft_seconds_sum") == 9
