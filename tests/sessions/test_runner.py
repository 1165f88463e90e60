import gevent
import pytest
from support.drive import InProcessWorker, answering

from loadgen.protocols.outcome import Outcome
from loadgen.sessions import runner
from loadgen.sessions.runner import SessionRunner
from loadgen.store.stop import StopCause

WITH_SUBAGENTS = {"subagents.session_share": 1}
ONE_AGENT = {"subagents": None}


@pytest.fixture(autouse=True)
def _no_pause_after_a_failure(monkeypatch):
    monkeypatch.setattr(runner, "FAILURE_PAUSE_S", 0)


def run_session(worker, index=0):
    SessionRunner(worker.context, f"s{index}", index, worker.client).run(free_s=0)
    assert not worker.crashes


def test_the_models_own_replies_go_back_into_the_history(serve):
    server = serve()
    worker = InProcessWorker(server, "smoke", ONE_AGENT)
    run_session(worker)
    assert {call.outcome for call in worker.calls} == {Outcome.OK}
    assert any(message["content"].startswith(" said") for message in server.posts[-1].body["messages"])


def test_a_session_goes_on_when_its_subagents_fail(serve):
    def fail_subagents(exchange):
        if len(exchange.body["tools"]) == 1:
            exchange.refuse(500, "no good")
        else:
            exchange.answer(gap_s=0)

    worker = InProcessWorker(answering(serve, fail_subagents), "smoke", WITH_SUBAGENTS)
    run_session(worker)
    assert len(worker.calls) == len(worker.context.session(0).steps)
    assert {call.outcome for call in worker.calls if call.agent == "main"} == {Outcome.OK}
    assert {call.outcome for call in worker.calls if call.agent != "main"} == {Outcome.SERVER_ERROR}


@pytest.mark.parametrize("affinity", [True, False])
def test_with_affinity_a_session_has_one_id_and_without_it_each_call_has(serve, affinity):
    server = serve()
    run_session(InProcessWorker(server, "smoke", ONE_AGENT, affinity=affinity))
    ids = {post.headers["x-session-id"] for post in server.posts}
    assert len(ids) == (1 if affinity else len(server.posts))


def test_a_call_that_would_pass_the_token_budget_is_not_sent(serve):
    server = serve()
    worker = InProcessWorker(server, "fixed", {"prompt_tokens": 100, "output_tokens": 4}, token_budget=250)
    user = gevent.spawn(lambda: [run_session(worker, index) for index in range(3)])
    while not worker.stops and not user.dead:
        gevent.sleep(0.01)
    user.kill()
    assert len(server.posts) == 2
    assert [stop.cause for stop in worker.stops] == [StopCause.TOKEN_BUDGET]
