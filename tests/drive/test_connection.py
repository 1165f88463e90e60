import math
import threading

import gevent
from support.drive import InProcessWorker, answering

from loadgen.drive import connection
from loadgen.drive.connection import Connection
from loadgen.protocols.outcome import Outcome


def connections_to(server):
    return len({post.client_address for post in server.posts})


def test_a_connection_is_kept_and_its_cost_is_recorded_once(serve):
    server = serve()
    worker = InProcessWorker(server)
    calls = [worker.send() for _ in range(3)]
    assert connections_to(server) == 1
    assert [call.connect_s is not None for call in calls] == [True, False, False]


def test_a_connection_that_the_server_closed_while_idle_is_no_failure(serve, monkeypatch):
    monkeypatch.setattr(connection, "STALE_WITHIN_S", math.inf)

    def answer_and_close(exchange):
        exchange.answer()
        exchange.hang_up()

    server = answering(serve, answer_and_close)
    worker = InProcessWorker(server)
    assert [worker.send().outcome for _ in range(3)] == [Outcome.OK] * 3
    assert connections_to(server) == 3


def closes_on_its_second_request(exchange):
    if len(exchange.server.posts) == 2:
        exchange.hang_up()
    else:
        exchange.answer()


def test_a_request_that_meets_a_closing_connection_is_sent_again(serve, monkeypatch):
    monkeypatch.setattr(connection, "STALE_WITHIN_S", math.inf)
    worker = InProcessWorker(answering(serve, closes_on_its_second_request))
    worker.send()
    assert worker.send().resent
    assert [call.outcome for call in worker.calls] == [Outcome.OK, Outcome.RESENT, Outcome.OK]


def test_a_later_close_means_that_the_server_had_taken_the_call(serve, monkeypatch):
    monkeypatch.setattr(connection, "STALE_WITHIN_S", 0)
    worker = InProcessWorker(answering(serve, closes_on_its_second_request))
    assert [worker.send().outcome for _ in range(2)] == [Outcome.OK, Outcome.CONNECTION_LOST]


def test_250_requests_can_be_open_at_once(serve):
    everyone = threading.Barrier(250, timeout=60)

    def answer(exchange):
        everyone.wait()
        exchange.answer()

    worker = InProcessWorker(answering(serve, answer))
    connections = [Connection(worker.context.endpoint) for _ in range(250)]
    users = [gevent.spawn(worker.send, own) for own in connections]
    assert {user.get().outcome for user in users} == {Outcome.OK}
    for own in connections:
        own.close()
