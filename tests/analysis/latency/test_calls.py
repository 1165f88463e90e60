from support.synthetic import call, failure, table

from loadgen.analysis.latency.calls import HIDDEN_BY_PARSER, latency
from loadgen.analysis.window import Window
from loadgen.store.records import Unknown


def latency_of(calls):
    return latency(table(calls), Window(0, 10, 10), stalls=[])


def test_calls_that_never_got_a_first_token_count_in_its_tail():
    hung = failure("cancelled", duration_s=5)
    ttft_s = latency_of([call(n, **hung) if n % 4 == 3 else call(n) for n in range(100)]).ttft_s
    assert ttft_s.p50 == 0.1
    assert ttft_s.p90 == Unknown("25 of 100 had not finished when the run ended")
    assert ttft_s.unfinished == 25


def test_a_turn_that_failed_fast_is_counted_apart():
    turn_s = latency_of([call(0, duration_s=2), call(1, **failure())]).turn_s
    assert turn_s.mean == 2
    assert turn_s.failed == 1


def test_replies_that_could_not_be_timed_say_why():
    figures = latency_of([call(ttft_s=None, tpot_s=None, hidden_tokens="untimed")])
    assert figures.ttft_s.p50 == Unknown(HIDDEN_BY_PARSER)
    assert figures.interactivity.mean == Unknown(HIDDEN_BY_PARSER)
