"""Gateways, proxies and templates that refuse part of what we send."""

import json

import pytest
from support.command import TINY, run
from support.mock import Exchange, count_tokens

from loadgen.protocols import outcome
from loadgen.protocols.too_long import LengthRefusals

VARIED = ("fixed", "--set", "output_tokens=2", "--set", "prompt_tokens={median: 400, mean: 550}", "--sessions", 60)


def test_case_39_a_virtual_key_runs_without_what_it_may_not_send(fleet):
    url = fleet(refuses_cache_controls=True, refuses_tags=True, metrics_need_key=True, cost_scale=0.05)
    flags = (*TINY, "--sessions", 2, "--target", url, "--api-key", "sk-virtual")
    result = run(*flags)
    assert result.status == 0 and result.summary["traits"]["refused"] == ["x-litellm-tags", "cache"]
    assert result.description["job"]["dialect"]["fields"]["disable_fallbacks"]
    assert result.warned("goes on without") == 2 and result.warned("--metrics-key") == 1
    assert run(*flags, "--metrics-key", "metrics", out="keyed").summary["agreement"]["foreign_share"] == 0


def test_case_39_the_metrics_key_goes_only_to_a_page_that_asks_and_is_not_stored(serve):
    page = {"/metrics": lambda: "vllm:prompt_tokens_total 1\n"}
    target, locked, open_to_all = serve(), serve(pages=page, key="planted-key"), serve(pages=page)
    flags = ("--metrics", locked.url, "--metrics", open_to_all.url, "--metrics-key", "planted-key")
    result = run(*TINY, "--sessions", 2, "--target", target.url, *flags)
    assert len(result.summary["engines"]) == 2
    assert not any("authorization" in headers for _, headers in target.requests + open_to_all.requests)
    assert not any(b"planted" in file.read_bytes() for file in result.folder.iterdir())


@pytest.mark.parametrize(
    "message",
    [
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 700. Given: 900 `inputs` tokens",
        "Input validation error: `inputs` must have less than 1024 tokens. Given: 2000",
        "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens).",
        "Prompt length (9000) exceeds maximum input length (8192).",
        "The sum of prompt length (9000), query length (0) should not exceed max_num_tokens (8192)",
        "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
    ],
)
def test_case_44_each_engines_words_for_a_prompt_that_is_too_long(message):
    assert outcome.refused(422, json.dumps({"error": message}).encode())[0] == "context_length"


def refusing(status, message, when):
    return lambda call: call.refuse(status, message) if when(call) else call.answer()


@pytest.mark.parametrize("window", [None, 200_000])
def test_case_44_refusals_of_just_the_longest_prompts_in_any_words(serve, window):
    server = serve(refusing(422, "computer says no", lambda call: count_tokens(call.body) > 700), window=window)
    result = run(*VARIED, "--users", 4, "--max-failure-rate", 1, "--target", server.url)
    assert list(result.summary["calls"]["failures"]) == ["context_length"] and result.warned("--context-window")
    assert result.status == (0 if window else 3)


def test_refusals_of_any_length_are_not_taken_for_a_window(serve):
    server = serve(refusing(422, "computer says no", lambda call: call.number % 4 == 3), window=None)
    result = run(*VARIED, "--users", 8, "--target", server.url)
    assert result.status == 0 and list(result.summary["calls"]["failures"]) == ["rejected"]


def test_case_45_a_proxys_body_limit_is_named(serve):
    too_large = refusing(413, "Request Entity Too Large", lambda call: int(call.headers["content-length"]) > 4000)
    result = run(*VARIED, "--target", serve(too_large).url)
    assert list(result.summary["calls"]["failures"]) == ["body_too_large"]
    assert result.status == 3 and "client_max_body_size" in result.stdout and "--context-window" not in result.stdout


@pytest.mark.parametrize("status", [400, 500])
def test_case_46_without_a_system_role_the_text_opens_the_first_user_message(serve, monkeypatch, status):
    monkeypatch.setattr("support.mock.check_history", lambda body: None)
    answer = refusing(status, "System role not supported", lambda call: call.body["messages"][0]["role"] == "system")
    server = serve(answer, answer)
    result = run("smoke", "--sessions", 2, "--set", "subagents=null", "--target", server.url)
    assert result.status == 0 and not result.summary["calls"]["failed"] and result.warned("first user message")
    assert not result.warned("off plan")
    assert len({body["messages"][0]["content"].partition("\n\n")[0] for body, *_ in server.load}) == 1


@pytest.mark.parametrize("model", ["mock:adapter", "child", "alias"])
def test_case_47_a_model_that_answers_is_served_with_its_parents_window(serve, monkeypatch, model):
    listing = {
        "data": [{"id": "mock", "max_model_len": 2048}, {"id": "child", "parent": "mock", "max_model_len": None}]
    }
    monkeypatch.setattr(Exchange, "do_GET", lambda call: call.reply(200, listing))
    answer = refusing(404, "no such model", lambda call: call.body["model"] != model)
    result = run(*TINY, "--sessions", 1, "--target", serve(answer, answer).url, "--model", model)
    assert result.status == 0, result.stderr
    assert result.description["job"]["fit"]["window"] == (None if model == "alias" else 2048)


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
    assert result.status == 0 and result.description["server"]["url"].endswith("/chat/completions/")
    assert [post.path.endswith("/") for post in server.posts].count(False) == 1


def test_case_48_another_origin_is_named_and_not_followed(serve):
    other = serve()
    server = serve(on_probe=redirecting(f"{other.url}/v1/chat/completions/"))
    result = run(*TINY, "--sessions", 1, "--target", server.url, "--api-key", "sk-ours")
    assert result.status == 2 and other.url in result.stderr and not other.requests


@pytest.mark.parametrize(("other_refusals", "found"), [(0, True), (1, True), (5, False)])
def test_a_stray_error_does_not_hide_a_length_limit(other_refusals, found):
    refusals = LengthRefusals()
    for _ in range(other_refusals):
        refusals.see(200, 1, accepted=False)
    for tokens in [*range(100, 1000, 100), 2000] * 5:
        refusals.see(tokens, 1, accepted=tokens < 1000)
    assert refusals.found == found
