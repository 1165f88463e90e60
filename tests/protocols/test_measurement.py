"""The times and counts that a response puts in its call's record."""

import json
from dataclasses import fields

import pytest
from support.streams import decode, ending, for_each_recording, outcome_of, recorded, text

from loadgen.protocols.apis import DEFAULT_API
from loadgen.protocols.measurement import Measurement, SentRequest, measure_response
from loadgen.protocols.outcome import Outcome
from loadgen.store.call import Call


def measured(reply, headers):
    return measure_response(reply, headers, "x-litellm-model-id", SentRequest(DEFAULT_API))


def test_every_field_is_one_of_a_calls():
    assert {field.name for field in fields(Measurement)} <= {field.name for field in fields(Call)}


@for_each_recording("*chat_stream*", "tool_stream*", "passthrough*", "exp_long_prefill")
def test_recorded_streams(path):
    status, headers, body = recorded(path)
    events = [json.loads(line[5:]) for line in body.split(b"\n") if line.startswith(b"data: {")]
    usage = next((event["usage"] for event in reversed(events) if event.get("usage")), {})
    content = "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])

    reply = decode(*((place, body[place : place + 7]) for place in range(0, len(body), 7)))
    measurement = measured(reply, headers)

    assert status == 200
    assert outcome_of(reply, headers) == Outcome.OK
    if b"tool_calls" not in body:
        assert reply.text == content
    if b'"function"' in body:
        (tool_call,) = reply.tool_calls.values()
        assert tool_call.name.isidentifier()
        assert isinstance(json.loads(tool_call.arguments), dict)
    assert measurement.prompt_tokens == usage.get("prompt_tokens")
    assert measurement.output_tokens == usage.get("completion_tokens")
    assert measurement.cached_tokens == (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    assert (measurement.replica is not None) == path.parent.name.startswith("litellm")
    assert (measurement.engine_prefill_s is not None) == (b'"timings"' in body or b'"metrics":{' in body)


@pytest.mark.parametrize(
    ("headers", "field", "value"),
    [
        ({"x-litellm-overhead-duration-ms": "250"}, "gateway_s", 0.25),
        ({"x-litellm-overhead-duration-ms": "nan"}, "gateway_s", None),
        ({"x-litellm-attempted-retries": "2"}, "gateway_retries", 2),
        ({"retry-after-ms": "500", "retry-after": "9"}, "retry_after_s", 0.5),
        ({"retry-after": "9"}, "retry_after_s", 9),
        ({"retry-after": "Wed, 21 Oct 2026 07:28:00 GMT"}, "retry_after_s", None),
    ],
)
def test_what_the_headers_say(headers, field, value):
    assert getattr(measured(decode(*text(1), (2, ending(1))), headers), field) == value
