"""Locust's own statistics, which its page and its listeners show. They are rounded, so no figure of ours uses them."""

from typing import Any

from locust.env import Environment

from loadgen.store.call import Call


def _fire_request(environment: Environment, **fields: object) -> None:
    events: Any = environment.events  # Locust's hooks have no types
    events.request.fire(**fields)


def report_call(environment: Environment, call: Call) -> None:
    _fire_request(
        environment,
        request_type="POST",
        name=call.workload,
        response_time=call.duration_s * 1000,
        response_length=call.output_tokens or 0,
        exception=str(call.outcome) if call.error else None,
    )


def report_token_times(environment: Environment, call: Call) -> None:
    """TTFT and TPOT each get a row, as if they were requests."""
    for figure, seconds in (("TTFT", call.ttft_s), ("TPOT", call.tpot_s)):
        if seconds is not None:
            milliseconds = seconds * 1000
            _fire_request(
                environment, request_type=figure, name=call.workload, response_time=milliseconds, response_length=0
            )


def report_stop(environment: Environment, reason: str) -> None:
    """It shows among the failures."""
    _fire_request(
        environment, request_type="loadgen", name="stopped", response_time=None, response_length=0, exception=reason
    )
