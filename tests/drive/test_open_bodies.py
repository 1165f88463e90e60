import pytest
from support.drive import InProcessWorker, answering
from support.mock import chunk
from support.streams import ending

from loadgen.protocols.outcome import Outcome


def test_a_body_that_stays_open_after_done_ends_at_its_last_byte(serve):
    def open_ended(exchange):
        exchange.begin()
        exchange.write(chunk({"content": "a"}) + ending(1))
        exchange.server.stopping.wait()

    call = InProcessWorker(answering(serve, open_ended)).send()
    assert call.outcome == Outcome.OK
    assert call.duration_s == pytest.approx(call.ttft_s, abs=0.01)  # one write held both, so both have its time
