"""The whole run waits for priming, so a server that stalls in it must not hold the run up."""

import gevent
import pytest
from support.command import run
from support.drive import InProcessWorker, answering

from loadgen.drive import caller
from loadgen.drive.priming import prime, priming_pool
from loadgen.protocols.outcome import Outcome
from loadgen.sessions.priming import PrimingCall
from loadgen.store.call import CallPhase


def test_a_stalled_priming_call_does_not_hold_up_the_run():
    stalled = PrimingCall(idle_s=1, send=lambda: gevent.sleep(3600))
    answered = PrimingCall(idle_s=0, send=lambda: None)
    pool = priming_pool(workers=1)
    crashes = []
    prime([stalled, answered], pool, drain_s=0, on_crash=crashes.append)
    assert len(pool) == 0
    assert crashes == []


def test_a_server_that_freezes_during_priming_is_given_up_by_its_own_pace(serve, monkeypatch):
    def answers_once(exchange):
        if len(exchange.server.posts) == 1:
            exchange.answer()
        else:
            exchange.server.stopping.wait()

    monkeypatch.setattr(caller, "_PRIMING_SLACK", 1e-6)  # so that any real pace earns only the least wait
    worker = InProcessWorker(answering(serve, answers_once), drain_s=0)
    first = worker.send(phase=CallPhase.PRIME, planned_prompt_tokens=100_000)
    second = worker.send(phase=CallPhase.PRIME, planned_prompt_tokens=100_000)
    assert first.outcome == Outcome.OK
    assert second.error == "no end to the response within 1 s"


@pytest.mark.slow
def test_a_server_that_stalls_on_every_priming_call_stops_the_run(serve):
    server = serve(lambda exchange: exchange.server.stopping.wait())
    result = run("smoke", "--users", 60, "--target", server.url, "--timeout", "5s", "--max-failure-rate", 1)
    assert result.status == 3
    assert "stalled on 4 priming calls" in result.summary["invalid_reasons"][0]
    assert len(server.load) < 20
