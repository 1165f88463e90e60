"""The retries that a profile's `client` asks for."""

from random import Random

from support.command import TINY, run
from support.drive import InProcessWorker, answering, make_call

from loadgen.protocols.outcome import Outcome
from loadgen.sessions.retries import backoff_s
from loadgen.workload.profile import Client


def test_a_client_that_ignores_retry_after_comes_back_sooner():
    refused = make_call(outcome=Outcome.RATE_LIMITED, status=429, retry_after_s=1)
    polite = Client(retries=20, max_backoff=0.05, retry_after="respect")
    rude = Client(retries=20, max_backoff=0.05, retry_after="ignore")
    assert backoff_s(polite, refused, Random(0)) == 1
    assert backoff_s(rude, refused, Random(0)) <= 0.05


def test_a_refused_call_is_sent_again_when_the_server_says(serve):
    def refuses_the_first(exchange):
        if exchange.number > 0:
            exchange.answer()
            return
        exchange.send_response(429)
        exchange.send_header("retry-after", "1")
        exchange.send_header("content-length", "0")
        exchange.end_headers()

    server = serve(refuses_the_first)
    result = run(*TINY, "--set", "client.retries=2", "--target", server.url, "--sessions", 1)
    first, second = result.calls
    assert result.status == 0
    assert first["retried"]
    assert second["wait_s"] == 1
    assert second["retry_s"] > 1
    assert server.posts[-1].body == server.posts[-2].body
    assert result.summary["retries"]["attempts_per_call"] == 2
    assert result.summary["turn_s"]["count"] == 1
    assert "attempts a call" in result.stdout


def test_a_client_abandons_a_call_and_tries_again(serve):
    server = answering(serve, lambda exchange: exchange.server.stopping.wait())
    worker = InProcessWorker(server)
    impatient = Client(retries=1, backoff=0.001, abandon_after=0.05)
    worker.send_with_retries(impatient, make_call())
    assert [call.outcome for call in worker.calls] == [Outcome.ABANDONED, Outcome.ABANDONED]
    assert [call.attempt for call in worker.calls] == [0, 1]
