from random import Random

import pytest
from support.drive import InProcessWorker, answering, make_call

from loadgen.protocols.outcome import Outcome
from loadgen.sessions.retries import backoff_s
from loadgen.workload.profile import Client

CLIENT = Client(retries=2, backoff=0.001)


@pytest.mark.parametrize(
    ("outcome", "status", "retried"),
    [
        (Outcome.RATE_LIMITED, 429, True),
        (Outcome.SERVER_ERROR, 500, True),
        (Outcome.TIMEOUT, 200, True),
        (Outcome.CONNECTION_LOST, None, True),
        (Outcome.CONNECTION_LOST, 200, False),
        (Outcome.REJECTED, 400, False),
        (Outcome.OK, 200, False),
    ],
)
def test_it_retries_what_the_sdks_do(outcome, status, retried):
    pause_s = backoff_s(CLIENT, make_call(outcome=outcome, status=status), Random(0))
    assert (pause_s is not None) == retried


def test_only_the_first_attempt_starts_a_turn_and_only_the_last_ends_it(serve):
    worker = InProcessWorker(answering(serve, lambda exchange: exchange.refuse(503, "busy")))
    first = make_call(starts_turn=True, ends_turn=True)
    last = worker.send_with_retries(CLIENT, first)
    assert last.call.attempt == 2
    assert [call.retried for call in worker.calls] == [True, True, False]
    assert [call.starts_turn for call in worker.calls] == [True, False, False]
    assert [call.ends_turn for call in worker.calls] == [False, False, True]
