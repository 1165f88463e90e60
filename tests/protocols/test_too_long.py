"""Refusals of long prompts, in words that we do not know."""

import pytest
from support.command import run
from support.mock import count_tokens

from loadgen.protocols.too_long import LengthRefusals

VARIED = ("fixed", "--set", "output_tokens=2", "--set", "prompt_tokens={median: 400, mean: 550}", "--sessions", 60)


@pytest.mark.parametrize(("other_refusals", "found"), [(0, True), (1, True), (5, False)])
def test_a_stray_error_does_not_hide_a_length_limit(other_refusals, found):
    refusals = LengthRefusals()
    for _ in range(other_refusals):
        refusals.see(200, 1, accepted=False)
    for tokens in [*range(100, 1000, 100), 2000] * 5:
        refusals.see(tokens, 1, accepted=tokens < 1000)
    assert refusals.found == found


def test_refusals_of_any_length_are_not_taken_for_a_window():
    refusals = LengthRefusals()
    for number, tokens in enumerate(list(range(100, 1000, 100)) * 20):
        refusals.see(tokens, 1, accepted=number % 4 != 3)
        assert not refusals.found


def test_a_server_that_went_down_is_not_taken_for_a_window():
    refusals = LengthRefusals()
    for tokens in range(100, 2000, 10):
        refusals.see(tokens, 1, accepted=tokens < 1000)
    assert not refusals.found


def refusing(status, message, when):
    return lambda call: call.refuse(status, message) if when(call) else call.answer()


@pytest.mark.parametrize(("window", "goes_on"), [(None, False), (200_000, True)])
def test_case_44_refusals_of_just_the_longest_prompts_in_any_words(serve, window, goes_on):
    server = serve(refusing(422, "computer says no", lambda call: count_tokens(call.body) > 700), window=window)
    result = run(*VARIED, "--users", 1, "--max-failure-rate", 1, "--target", server.url)
    assert list(result.summary["calls"]["failures"]) == ["context_length"]
    assert result.warned("--context-window")
    assert result.summary["complete"] == goes_on


def test_case_45_a_proxys_body_limit_is_named(serve):
    too_large = refusing(413, "Request Entity Too Large", lambda call: int(call.headers["content-length"]) > 4000)
    result = run(*VARIED, "--users", 1, "--target", serve(too_large).url)
    assert list(result.summary["calls"]["failures"]) == ["body_too_large"]
    assert result.status == 3
    assert "client_max_body_size" in result.stdout
    assert "--context-window" not in result.stdout
