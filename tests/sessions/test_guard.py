import pytest
from support.drive import make_call

from loadgen.protocols.outcome import Outcome
from loadgen.sessions.guard import HOPELESS_CALLS, STALLED_PRIMING_CALLS, Guard
from loadgen.store.call import CallPhase
from loadgen.store.stop import StopCause


def guard(max_failure_rate=0.5, window_is_known=False, stop_at_cooldown=False):
    return Guard(max_failure_rate, window_is_known, stop_at_cooldown)


def failed(outcome=Outcome.SERVER_ERROR, **changes):
    return make_call(outcome=outcome, error="down", **changes)


@pytest.mark.parametrize(
    ("fails", "stops"),
    [
        pytest.param(lambda number: number % 5 == 4, False, id="a fifth"),
        pytest.param(lambda number: 200 <= number < 230, False, id="a burst"),
        pytest.param(lambda number: number >= 200, True, id="an outage"),
        pytest.param(lambda number: number % 4, True, id="three quarters"),
    ],
)
def test_only_sustained_failures_stop_a_run(fails, stops):
    outcomes = [Outcome.SERVER_ERROR if fails(number) else Outcome.OK for number in range(600)]
    calls = [make_call(outcome=outcome, start_s=number / 10) for number, outcome in enumerate(outcomes)]
    assert any(map(guard().see, calls)) == stops


def test_a_run_with_no_good_call_stops_at_the_tenth():
    *earlier, last = map(guard().see, [failed()] * HOPELESS_CALLS)
    assert not any(earlier)
    assert last.cause is StopCause.FAILURES
    assert last.reason == "10 of the last 10 calls failed, most often with: down"


def test_a_limit_of_one_never_stops():
    assert not any(map(guard(max_failure_rate=1).see, [failed()] * 100))


def test_cancelled_and_retried_calls_do_not_count():
    assert not any(map(guard().see, [failed(Outcome.CANCELLED), failed(retried=True)] * 50))


def test_the_first_refusal_for_length_stops_a_run_only_if_the_window_is_unknown():
    refusal = failed(Outcome.CONTEXT_LENGTH, planned_prompt_tokens=100)
    assert guard().see(refusal).cause is StopCause.TOO_LONG
    assert guard(window_is_known=True).see(refusal) is None


def test_a_cooldown_stops_a_run_only_if_it_was_told_to():
    assert guard(stop_at_cooldown=True).see(failed(Outcome.COOLDOWN)).cause is StopCause.COOLDOWN
    assert guard().see(failed(Outcome.COOLDOWN)) is None


def test_priming_calls_that_time_out_in_a_row_stop_a_run():
    stalled = failed(Outcome.TIMEOUT, phase=CallPhase.PRIME)
    calls = [stalled, make_call(outcome=Outcome.OK), *[stalled] * STALLED_PRIMING_CALLS]
    *earlier, last = map(guard().see, calls)
    assert not any(earlier)
    assert last.cause is StopCause.PRIMING_STALLED
