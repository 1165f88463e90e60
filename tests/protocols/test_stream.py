"""The stream decoder, on scripted timings and on responses recorded from real servers."""

import json

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import FIXTURES
from support.mock import chunk
from support.streams import decode, ending, judged, recorded

from loadgen.protocols import outcome
from loadgen.protocols.stream import MAX_EVENT_BYTES


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize("later", [[], [(900, chunk({"content": "b"}))]])
def test_reasoning_is_the_first_output(field, later):
    reply = decode((100, chunk({field: "a"})), *later, (950, ending(2)))
    assert (judged(reply)[0], reply.output_s[0]) == ("ok", 0.1)


def test_interleaved_tool_calls_are_output_and_tokens_come_from_usage():
    def call(index, **function):
        return chunk({"tool_calls": [{"index": index, "function": function}]})

    pieces = [(150, call(0, name="a")), (160, call(1, name="b")), (170, call(0, arguments="{}")), (180, ending(31))]
    reply = decode(*pieces)
    assert (judged(reply)[0], reply.output_s[0], reply.tokens("completion_tokens")) == ("ok", 0.15, 31)


def test_role_and_usage_chunks_do_not_count_as_output():
    text = [(ms, chunk({"content": "a"})) for ms in (500, 520, 540)]
    reply = decode((5, chunk({"role": "assistant", "content": ""})), *text, (700, ending(3)))
    assert (reply.first_chunk_s, reply.output_s[0], reply.tpot_s) == pytest.approx((0.005, 0.5, 0.02))


def test_tpot_counts_tokens_and_gaps_count_chunks():
    reply = decode(*((ms, chunk({"content": "a"})) for ms in (100, 140, 180, 220)), (221, ending(13)))
    assert reply.tpot_s == pytest.approx(0.01)
    assert reply.output_s == pytest.approx([0.1, 0.14, 0.18, 0.22])


def test_a_reply_in_one_chunk_has_no_tpot():
    assert decode((100, chunk({"content": "a b c"})), (200, ending(3))).tpot_s is None


STREAM = b": hello\n\n" + chunk({"content": "naïve "}) + chunk({"content": "日本語\u2028😀"}) + ending(5)
FORMS = {
    "lf": STREAM,
    "crlf": STREAM.replace(b"\n", b"\r\n"),
    "cr": STREAM.replace(b"\n", b"\r"),
    "no space": STREAM.replace(b"data: ", b"data:"),
    "event lines": STREAM.replace(b"data: ", b"event: message\nid: 1\ndata: "),
    "data over two lines": STREAM.replace(b'"choices": ', b'"choices":\ndata: ').replace(b"\n", b"\r\n"),
    "bom": b"\xef\xbb\xbf" + STREAM.removeprefix(b": hello\n\n"),
    "no last line end": STREAM.removesuffix(b"\n\ndata: [DONE]\n\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_framing_cut_at_every_byte_gives_the_same_reply(form):
    data = FORMS[form]
    cuts = [[data[:place], data[place:]] for place in range(len(data))] + [[bytes([byte]) for byte in data]]
    for parts in cuts:
        reply = decode(*enumerate(parts))
        assert (reply.text, reply.tokens("completion_tokens"), judged(reply)[0]) == ("naïve 日本語\u2028😀", 5, "ok")


@pytest.mark.parametrize(
    "event",
    [b'data: {"error": {"message": "it broke"}}', b'data: {"error": "it broke"}', b"event: error\ndata: it broke"],
)
def test_an_error_under_status_200_fails_with_its_message(event):
    reply = decode((10, chunk({"content": "a"}) * 2), (20, event + b"\n\ndata: [DONE]\n\n"))
    assert judged(reply) == ("stream_error", "it broke")


@pytest.mark.parametrize("data", [b"data: [DONE]\n\n", chunk({"content": "a"}), b""])
def test_a_stream_without_a_finish_reason_fails(data):
    assert judged(decode((10, data)))[0] == "truncated"


@pytest.mark.parametrize(
    "data", [b"data: {oops\n\n", b"data: [1]\n\n", chunk({"content": 7}), b"x" * (MAX_EVENT_BYTES + 1)], ids=len
)
def test_a_malformed_event_fails(data):
    assert judged(decode((10, data), (20, ending(1))))[0] == "bad_response"


def test_half_a_character_at_a_forced_length_is_no_failure():
    reply = decode((10, b'data: {"choices":[{"delta":{"content":"a\\ud83d"}}]}\n\n'), (20, ending(1)))
    assert judged(reply)[0] == "ok"


@pytest.mark.parametrize(
    ("headers", "kind"),
    [({"x-litellm-cache-key": "abc"}, "gateway_cache"), ({"x-litellm-attempted-fallbacks": "1"}, "fallback")],
)
def test_an_answer_that_the_engine_did_not_give_is_no_success(headers, kind):
    assert judged(decode((10, chunk({"content": "a"}) + ending(1))), headers)[0] == kind


@given(st.lists(st.sampled_from([" a", "", "m", '"', "\\", "é", "\n", 'x"},"finish_reason":"stop']), min_size=1))
def test_events_that_are_not_parsed_give_what_parsed_ones_would(texts):
    chunks = [{"model": "m", "choices": [{"delta": {"content": text}, "finish_reason": None}]} for text in texts]
    events = [b"data: %b\n\n" % orjson.dumps(each) for each in chunks]
    reply = decode(*enumerate(events))
    assert (reply.text, reply.finish_reason) == ("".join(texts), None)
    assert reply.output_s == [place / 1000 for place, text in enumerate(texts) if text]


KEYS = st.sampled_from(["choices", "delta", "content", "tool_calls", "function", "usage", "error", "code", "timings"])
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.lists(JSON.map(lambda value: b"data: %b\n\n" % json.dumps(value).encode()) | st.binary(), min_size=1))
def test_nonsense_is_a_failure_and_never_a_crash(pieces):
    reply = decode(*enumerate(pieces))
    assert judged(reply)[0] != "ok"
    assert outcome.observed(reply, {}, "x")["replica"] is None


def captures(*patterns):
    paths = sorted(path for pattern in patterns for path in (FIXTURES / "captures").glob(f"*/{pattern}.response.http"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name.split('.')[0]}")


@captures("*chat_stream*", "tool_stream*", "passthrough*", "exp_long_prefill")
def test_recorded_streams(path):
    status, headers, body = recorded(path)
    events = [json.loads(line[5:]) for line in body.split(b"\n") if line.startswith(b"data: {")]
    usage = next((event["usage"] for event in reversed(events) if event.get("usage")), {})
    content = "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
    reply = decode(*((place, body[place : place + 7]) for place in range(0, len(body), 7)))
    seen = outcome.observed(reply, headers, "x-litellm-model-id")
    assert (status, judged(reply, headers)) == (200, ("ok", None))
    assert reply.text == content or b"tool_calls" in body
    assert (seen["prompt_tokens"], seen["output_tokens"]) == (
        usage.get("prompt_tokens"),
        usage.get("completion_tokens"),
    )
    assert seen["cached_tokens"] == (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    if b'"function"' in body:
        (tool_call,) = reply.tool_calls.values()
        assert tool_call.name.isidentifier() and isinstance(json.loads(tool_call.arguments), dict)
    assert (seen["replica"] is not None) == path.parent.name.startswith("litellm")
    assert (seen["engine_prefill_s"] is not None) == (b'"timings"' in body or b'"metrics":{' in body)


ERRORS = {
    "error_context": "context_length",
    "error_context_stream": "context_length",
    "error_context_max_tokens": "context_length",
    "error_bad_request": "rejected",
    "error_unknown_model": "rejected",
    "error_no_key": "server_error",
    "error_burst_limited_stream": "rate_limited",
    "error_burst_only-b_stream": "overloaded",
    "error_burst_only-b_nonstream": "overloaded",
    "error_upstream_503": "overloaded",
    "flags_error_queue_full": "overloaded",
}


@captures("*error_*")
def test_recorded_errors(path):
    status, headers, body = recorded(path)
    kind, message = judged(decode((1, body)), headers) if status == 200 else outcome.refused(status, body)
    if status == 429 and "upstream" in path.name:
        assert kind == ("cooldown" if b"all_deployments_in_cooldown" in body else "rate_limited")
    elif status == 200 and "queue_full" not in path.name:  # this server took what others refuse
        assert kind == ("ok" if body.startswith(b"data:") else "bad_response")
    else:
        assert kind == ERRORS[path.name.split(".")[0]] and len(message) > 15
