from support.mock import chunk
from support.streams import decode, ending, outcome_of

from loadgen.protocols.outcome import Outcome


def test_a_ping_may_hold_anything():
    reply = decode((1, b"event: ping\ndata: 12:00\n\n" + chunk({"content": "a"}) + ending(1)))
    assert outcome_of(reply) == Outcome.OK
