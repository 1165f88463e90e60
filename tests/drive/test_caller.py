import time

import gevent
import pytest
from support.drive import InProcessWorker, answering
from support.mock import chunk

from loadgen.protocols.outcome import Outcome


def breaks_off(exchange):
    exchange.begin()
    exchange.write(chunk({"content": "a"}))
    exchange.hang_up()


def sends_an_error_event(exchange):
    exchange.begin()
    exchange.write(b'data: {"error": {"message": "queue full", "code": 503}}\n\n')
    exchange.write(b"")


def stalls(exchange):
    exchange.begin()
    exchange.server.stopping.wait()


def only_pings(exchange):
    exchange.begin()
    while not exchange.server.stopping.wait(0.01):
        exchange.write(b": ping\n\n")


@pytest.mark.parametrize(
    ("answer", "outcome", "error"),
    [
        (breaks_off, Outcome.CONNECTION_LOST, "the server closed the connection"),
        (sends_an_error_event, Outcome.OVERLOADED, "queue full"),
        (lambda exchange: exchange.refuse(429, "Budget has been exceeded!"), Outcome.KEY_LIMIT, "HTTP 429: Budget"),
        (lambda exchange: exchange.wfile.write(b"SSH-2.0\r\n"), Outcome.BAD_RESPONSE, "not valid HTTP"),
    ],
)
def test_each_kind_of_failure_keeps_its_name_and_message(serve, answer, outcome, error):
    call = InProcessWorker(answering(serve, answer)).send()
    assert call.outcome == outcome
    assert call.error.startswith(error)


@pytest.mark.parametrize("answer", [stalls, only_pings])
def test_a_response_that_never_ends_times_out(serve, answer):
    call = InProcessWorker(answering(serve, answer), timeout_s=0.1).send()
    assert call.outcome == Outcome.TIMEOUT
    assert call.error == "no end to the response within 0.1 s"


def test_a_client_with_less_patience_than_the_timeout_abandons_its_call(serve):
    assert InProcessWorker(answering(serve, stalls)).send(abandon_after_s=0.05).outcome == Outcome.ABANDONED


@pytest.mark.parametrize("answer", [stalls, only_pings])
def test_a_call_that_is_killed_leaves_its_record(serve, answer):
    server = answering(serve, answer)
    worker = InProcessWorker(server)
    user = gevent.spawn(worker.send)
    while not server.posts:
        gevent.sleep(0.01)
    user.kill()
    assert [call.outcome for call in worker.calls] == [Outcome.CANCELLED]
    assert worker.context.caller.in_flight == 0


def test_the_first_token_is_the_first_chunk_with_content(serve):
    def answer(exchange):
        exchange.begin()
        exchange.write(chunk({"role": "assistant", "content": ""}))
        time.sleep(0.1)
        for _ in range(3):
            exchange.write(chunk({"content": "a"}))
        time.sleep(0.1)
        exchange.end(3)

    call = InProcessWorker(answering(serve, answer)).send()
    assert call.chunks == 3
    assert call.first_chunk_s <= call.ttft_s <= call.duration_s
    assert call.ttft_s > 0.09
    assert call.duration_s > 0.19


def test_the_servers_counts_are_recorded_beside_the_plan(serve):
    server = answering(serve, lambda exchange: exchange.answer(12, {"x-replica": "b"}, prompt_tokens=4400, cached=800))
    call = InProcessWorker(server).send(planned_prompt_tokens=4000, planned_output_tokens=200)
    assert (call.planned_output_tokens, call.output_tokens) == (200, 12)
    assert (call.planned_prompt_tokens, call.prompt_tokens) == (4000, 4400)
    assert call.cached_tokens == 800
    assert call.replica == "b"
