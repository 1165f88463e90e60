"""Retries and redirects."""

import pytest
from support.command import TINY, run
from support.probing import plain_answer, prober_of, refusal, scripted_prober

from loadgen.errors import BadInput
from loadgen.protocols.dialect import Dialect

DIALECT = Dialect(["mock"])


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (400, 1)])
def test_only_a_failure_that_may_pass_is_tried_again(status, tries):
    prober = scripted_prober(lambda body: refusal(status, "no"))
    assert not prober.ask(DIALECT).ok
    assert len(prober.probes) == tries


def test_a_busy_server_is_no_reason_to_give_up():
    refusals = [refusal(429, "wait")]
    prober = scripted_prober(lambda body: refusals.pop() if refusals else plain_answer(body))
    assert prober.ask(DIALECT).ok


def redirecting(location):
    def answer(call):
        if call.path.endswith("/"):
            return call.answer()
        call.send_response(307)
        call.send_header("location", location)
        call.send_header("content-length", "0")
        return call.end_headers()

    return answer


def test_case_48_a_redirect_is_followed_once_before_the_run(serve):
    server = serve(on_probe=redirecting("/v1/chat/completions/"))
    result = run(*TINY, "--sessions", 3, "--target", server.url)
    assert [call["outcome"] for call in result.calls] == ["ok"] * 3
    assert result.description["server"]["url"].endswith("/chat/completions/")
    assert [post.path.endswith("/") for post in server.posts].count(False) == 1


def test_case_48_another_origin_is_named_and_not_followed(serve):
    other = serve()
    server = serve(on_probe=redirecting(f"{other.url}/v1/chat/completions/"))
    with pytest.raises(BadInput, match=other.url):
        prober_of(server.url, api_key="sk-ours").ask(DIALECT)
    assert not other.requests


def test_a_second_redirect_is_not_followed(serve):
    server = serve(on_probe=redirecting("/v1/chat/completions"))
    with pytest.raises(BadInput, match="redirects a second time"):
        prober_of(server.url).ask(DIALECT)
