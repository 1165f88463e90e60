"""Gateways and templates that refuse part of what we send."""

import pytest
from support.command import TINY, run
from support.probing import plain_answer, refusal, scripted_prober, warning_kinds

from loadgen.errors import BadInput
from loadgen.preflight.probe import probe_server
from loadgen.store.warnings import WarningKind


def test_a_server_that_takes_everything_is_asked_once_and_gets_no_gateways_fields():
    prober = scripted_prober(plain_answer, extra_body={"top_k": 1})
    server = probe_server(prober)
    assert len(prober.probes) == 1
    assert server.dialect.length_fields == ["max_tokens", "min_tokens"]
    assert list(server.dialect.fields) == ["stream_options", "ignore_eos", "top_k"]
    assert server.info.forces_length
    assert server.info.gateway_version is None


def test_a_strict_server_gets_only_the_fields_that_it_knows():
    def strict(body):
        if "max_tokens" in body:
            return refusal(400, "use max_completion_tokens")
        if body.keys() - {"model", "messages", "stream", "stream_options", "max_completion_tokens"}:
            return refusal(400, "unknown field")
        return plain_answer(body)

    prober = scripted_prober(strict)
    dialect = probe_server(prober).dialect
    assert dialect.length_fields == ["max_completion_tokens"]
    assert list(dialect.fields) == ["stream_options"]
    assert prober.warnings == []


@pytest.mark.parametrize(
    ("respond", "warning"),
    [
        (lambda body: plain_answer(body | {"max_tokens": 2}), WarningKind.LENGTH_NOT_FORCED),
        (lambda body: plain_answer(body, completion_tokens=None), WarningKind.NO_USAGE),
    ],
)
def test_a_reply_whose_length_is_not_ours_to_set_is_warned_of(respond, warning):
    prober = scripted_prober(respond)
    probe_server(prober)
    assert warning_kinds(prober) == [warning]


@pytest.mark.parametrize(
    ("status", "fix"), [(413, "client_max_body_size"), (401, "API key"), (404, "path in --target"), (500, "log")]
)
def test_a_server_that_takes_nothing_is_bad_input_with_a_fix(status, fix):
    with pytest.raises(BadInput, match=fix):
        probe_server(scripted_prober(lambda body: refusal(status, "no")))


def test_case_39_a_virtual_key_runs_without_what_it_may_not_send(fleet):
    url = fleet(refuses_cache_controls=True, refuses_tags=True, metrics_need_key=True, cost_scale=0.05)
    result = run(*TINY, "--sessions", 2, "--target", url, "--api-key", "sk-virtual")
    assert [call["outcome"] for call in result.calls] == ["ok", "ok"]
    assert result.summary["traits"]["refused"] == ["x-litellm-tags", "cache"]
    assert result.description["job"]["dialect"]["fields"]["disable_fallbacks"]
    assert result.warned("goes on without") == 2
    assert result.warned("--metrics-key") == 1


@pytest.mark.parametrize("status", [400, 500])
def test_case_46_a_template_that_refuses_a_system_message_is_found_out(status):
    def respond(body):
        if body["messages"][0]["role"] == "system":
            return refusal(status, "System role not supported")
        return plain_answer(body)

    prober = scripted_prober(respond)
    assert not probe_server(prober).dialect.system_message
    assert warning_kinds(prober) == [WarningKind.NO_SYSTEM_MESSAGE]


def test_a_server_that_fails_for_a_moment_keeps_its_system_message():
    refusals = [refusal(500, "starting")] * 6  # every try of the full request, and of the plainest
    prober = scripted_prober(lambda body: refusals.pop() if refusals else plain_answer(body))
    assert probe_server(prober).dialect.system_message
    assert prober.warnings == []


def test_case_46_without_a_system_role_the_text_opens_the_first_user_message(serve, monkeypatch):
    def answer(call):
        if call.body["messages"][0]["role"] == "system":
            return call.refuse(400, "System role not supported")
        return call.answer(gap_s=0)

    monkeypatch.setattr("support.mock.check_history", lambda body: None)
    server = serve(answer, answer)
    result = run("smoke", "--sessions", 2, "--set", "subagents=null", "--max-idle", 0, "--target", server.url)
    system_texts = {body["messages"][0]["content"].partition("\n\n")[0] for body, *_ in server.load}
    assert {call["outcome"] for call in result.calls} == {"ok"}
    assert result.warned("first user message")
    assert not result.warned("off plan")
    assert len(system_texts) == 1


def test_a_dead_model_behind_a_fallback_is_named_by_its_own_error(serve):
    def answer(call):
        if call.body.get("disable_fallbacks"):
            return call.refuse(500, "connection refused by the engine")
        return call.answer(headers={"x-litellm-attempted-fallbacks": "1"})

    result = run(*TINY, "--target", serve(on_probe=answer).url)
    assert result.status == 2
    assert "connection refused by the engine" in result.stderr
