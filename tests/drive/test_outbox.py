import json

from support.drive import make_call

from loadgen.drive.outbox import FLUSH_S, MASTER_SILENT_S, MAX_UNWRITTEN_BATCHES, Outbox


def test_records_wait_while_the_master_is_behind():
    sent = []
    outbox = Outbox(sent.append)
    for _ in range(MAX_UNWRITTEN_BATCHES + 2):
        outbox.add_call(make_call(), [0.1])
        outbox.flush(in_flight=0)
    assert len(sent) == MAX_UNWRITTEN_BATCHES
    outbox.note_written()
    outbox.flush(in_flight=0)
    assert len(json.loads(sent[-1].calls)) == 2


def test_it_gives_up_on_a_master_that_writes_nothing():
    outbox = Outbox(lambda _: None)
    for _ in range(MAX_UNWRITTEN_BATCHES + round(MASTER_SILENT_S / FLUSH_S)):
        outbox.flush(in_flight=0)
    assert not outbox.is_stuck
    outbox.flush(in_flight=0)
    assert outbox.is_stuck
