"""The outcomes of scripted responses, and of errors recorded from real servers."""

import json

import pytest
from support.mock import chunk
from support.streams import decode, ending, for_each_recording, outcome_of, recorded, text

from loadgen.protocols.classify import classify_refusal, classify_reply
from loadgen.protocols.outcome import Outcome


@pytest.mark.parametrize("data", [b"data: [DONE]\n\n", chunk({"content": "a"}), b""])
def test_a_stream_without_a_finish_reason_fails(data):
    assert outcome_of(decode((10, data))) == Outcome.TRUNCATED


@pytest.mark.parametrize(
    ("headers", "outcome"),
    [
        ({"x-litellm-cache-key": "abc"}, Outcome.GATEWAY_CACHE),
        ({"x-litellm-attempted-fallbacks": "1"}, Outcome.FALLBACK),
        ({"x-litellm-attempted-fallbacks": "0"}, Outcome.OK),
    ],
)
def test_an_answer_that_the_engine_did_not_give_is_no_success(headers, outcome):
    assert outcome_of(decode(*text(10), (10, ending(1))), headers) == outcome


@pytest.mark.parametrize(
    "message",
    [
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 700. Given: 900 `inputs` tokens",
        "Input validation error: `inputs` must have less than 1024 tokens. Given: 2000",
        "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens).",
        "Prompt length (9000) exceeds maximum input length (8192).",
        "The sum of prompt length (9000), query length (0) should not exceed max_num_tokens (8192)",
        "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
        "The decoder prompt is longer than the maximum model length of 8192.",
    ],
)
def test_case_44_each_engines_words_for_a_prompt_that_is_too_long(message):
    assert classify_refusal(422, json.dumps({"error": message}).encode()).outcome == Outcome.CONTEXT_LENGTH


@pytest.mark.parametrize(
    ("status", "message", "outcome"),
    [
        (400, "Budget has been exceeded!", Outcome.KEY_LIMIT),
        (429, "Rate limit exceeded for api_key: abc", Outcome.KEY_LIMIT),
        (429, "No deployments available for selected model", Outcome.COOLDOWN),
        (429, "Slow down", Outcome.RATE_LIMITED),
        (413, "Request Entity Too Large", Outcome.BODY_TOO_LARGE),
        (403, "No", Outcome.UNAUTHORISED),
    ],
)
def test_a_refusal_is_known_by_its_words_and_then_by_its_status(status, message, outcome):
    result = classify_refusal(status, message.encode())
    assert result.outcome == outcome
    assert result.error == f"HTTP {status}: {message}"


RECORDED_OUTCOMES = {
    "error_context": Outcome.CONTEXT_LENGTH,
    "error_context_stream": Outcome.CONTEXT_LENGTH,
    "error_context_max_tokens": Outcome.CONTEXT_LENGTH,
    "error_bad_request": Outcome.REJECTED,
    "error_unknown_model": Outcome.REJECTED,
    "error_no_key": Outcome.SERVER_ERROR,
    "error_burst_limited_stream": Outcome.RATE_LIMITED,
    "error_burst_only-b_stream": Outcome.OVERLOADED,
    "error_burst_only-b_nonstream": Outcome.OVERLOADED,
    "error_upstream_503": Outcome.OVERLOADED,
    "flags_error_queue_full": Outcome.OVERLOADED,
}


@for_each_recording("*error_*")
def test_recorded_errors(path):
    status, headers, body = recorded(path)
    result = classify_reply(decode((1, body)), headers) if status == 200 else classify_refusal(status, body)
    if status == 429 and "upstream" in path.name:
        assert result.outcome == (Outcome.COOLDOWN if b"all_deployments_in_cooldown" in body else Outcome.RATE_LIMITED)
    elif status == 200 and "queue_full" not in path.name:  # this server took what others refuse
        assert result.outcome == (Outcome.OK if body.startswith(b"data:") else Outcome.BAD_RESPONSE)
    else:
        assert result.outcome == RECORDED_OUTCOMES[path.name.split(".")[0]]
        assert len(result.error) > 15
