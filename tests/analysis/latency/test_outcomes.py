from support.synthetic import call, failure, table

from loadgen.analysis.latency.outcomes import CallCounts, Failure, Retries, count_calls, count_retries


def test_each_measured_attempt_is_counted():
    calls = table(
        [
            call(0, phase="warmup"),
            call(1, **failure("overloaded", "HTTP 503"), retried=True),
            call(1, attempt=1),
            call(2, outcome="cancelled", agent="sub1"),
        ]
    )
    failures = {"overloaded": Failure(1, "HTTP 503")}
    assert count_calls(calls) == CallCounts(total=3, ok=1, failed=1, cancelled=1, by_subagents=1, failures=failures)
    assert count_retries(calls) == Retries(attempts_per_call=1.5, count=1)
