"""The stream decoder: framing, faults, and its shortcut."""

import json
from dataclasses import replace

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.mock import chunk
from support.streams import decode, ending, outcome_of, text

from loadgen.protocols.apis import APIS, DEFAULT_API
from loadgen.protocols.classify import CallResult, classify_reply
from loadgen.protocols.measurement import SentRequest, measure_response
from loadgen.protocols.outcome import Outcome
from loadgen.protocols.stream import MAX_EVENT_BYTES, NO_FRAME, Decoder

STREAM = b": hello\n\n" + chunk({"content": "naïve "}) + chunk({"content": "日本語\u2028😀"}) + ending(5)
FRAMINGS = {
    "lf": STREAM,
    "crlf": STREAM.replace(b"\n", b"\r\n"),
    "cr": STREAM.replace(b"\n", b"\r"),
    "no space": STREAM.replace(b"data: ", b"data:"),
    "event lines": STREAM.replace(b"data: ", b"event: message\nid: 1\ndata: "),
    "data over two lines": STREAM.replace(b'"choices": ', b'"choices":\ndata: ').replace(b"\n", b"\r\n"),
    "bom": b"\xef\xbb\xbf" + STREAM.removeprefix(b": hello\n\n"),
    "no last line end": STREAM.removesuffix(b"\n\ndata: [DONE]\n\n"),
}


@pytest.mark.parametrize("framing", FRAMINGS)
def test_every_framing_cut_at_every_byte_gives_the_same_reply(framing):
    data = FRAMINGS[framing]
    in_two = [[data[:place], data[place:]] for place in range(len(data))]
    byte_by_byte = [bytes([byte]) for byte in data]
    for pieces in [*in_two, byte_by_byte]:
        reply = decode(*enumerate(pieces))
        assert reply.text == "naïve 日本語\u2028😀"
        assert reply.output_tokens == 5
        assert outcome_of(reply) == Outcome.OK


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "event",
    [
        b'data: {"error": {"message": "it broke"}}',
        b'data: {"error": "it broke"}',
        b'data: {"type": "error", "message": "it broke"}',
        b"event: error\ndata: it broke",
        b'event: error\ndata: {"message": "it broke"}',
        b"error: it broke",
    ],
)
def test_an_error_under_status_200_fails_with_its_message_whichever_api_was_asked(api, event):
    reply = decode(*text(10, 10), (20, event + b"\n\ndata: [DONE]\n\n"), api=APIS[api])
    assert classify_reply(reply, {}) == CallResult(Outcome.STREAM_ERROR, "it broke")


@pytest.mark.parametrize(
    "data", [b"data: {oops\n\n", b"data: [1]\n\n", chunk({"content": 7}), b"x" * (MAX_EVENT_BYTES + 1)], ids=len
)
def test_a_malformed_event_fails(data):
    assert outcome_of(decode((10, data), (20, ending(1)))) == Outcome.BAD_RESPONSE


def test_half_a_character_at_a_forced_length_is_no_failure():
    reply = decode((10, b'data: {"choices":[{"delta":{"content":"a\\ud83d"}}]}\n\n'), (20, ending(1)))
    assert outcome_of(reply) == Outcome.OK


@given(st.lists(st.sampled_from([" a", "", "m", '"', "\\", "é", "\n", 'x"},"finish_reason":"stop']), min_size=1))
def test_events_that_are_not_parsed_give_what_parsed_ones_would(texts):
    chunks = [{"model": "m", "choices": [{"delta": {"content": words}, "finish_reason": None}]} for words in texts]
    reply = decode(*enumerate(b"data: %b\n\n" % orjson.dumps(event) for event in chunks))
    assert reply.text == "".join(texts)
    assert reply.finish_reason is None
    assert reply.output_s == [place / 1000 for place, words in enumerate(texts) if words]


KEYS = st.sampled_from(["choices", "delta", "content", "tool_calls", "function", "usage", "error", "code", "timings"])
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.lists(JSON.map(lambda value: b"data: %b\n\n" % json.dumps(value).encode()) | st.binary(), min_size=1))
def test_nonsense_is_a_failure_and_never_a_crash(pieces):
    reply = decode(*enumerate(pieces))
    assert outcome_of(reply) != Outcome.OK
    assert measure_response(reply, {}, "x", SentRequest(DEFAULT_API)).replica is None


def delta_event(delta, finish=None):
    return b"data: %b\n\n" % orjson.dumps({"choices": [{"delta": delta, "finish_reason": finish}]})


QUOTED_TEXTS = st.text(max_size=4).map(lambda text: json.dumps(text).encode())
OTHER_VALUES = st.sampled_from([b"null", b"7", b'"a","reasoning":"b"', b'"a","b"', b'"\\ud83d"', b'"a', b""])


@given(st.lists(st.one_of(QUOTED_TEXTS, QUOTED_TEXTS, QUOTED_TEXTS, OTHER_VALUES), min_size=1))
def test_texts_that_are_decoded_together_give_what_their_events_would(quoted):
    together = Decoder()
    one_by_one = Decoder()
    event = delta_event({"content": "x"})
    for decoder in (together, one_by_one):
        decoder.feed([(0, event), (0, event)])
    times_s = list(range(len(quoted)))
    together.feed_texts(times_s, quoted)
    one_by_one.feed(zip(times_s, [event.replace(b'"x"', each) for each in quoted], strict=True))
    assert together.reply.text == one_by_one.reply.text
    assert replace(together.reply, parts=[], last_chunk={}) == replace(one_by_one.reply, parts=[], last_chunk={})


def test_a_frame_counts_only_while_it_repeats():
    decoder = Decoder()
    event = delta_event({"content": "x"})
    frames = []
    for data in (event, event, delta_event({"reasoning": "x"})):
        decoder.feed([(0, data)])
        frames.append(decoder.repeated_frame)
    assert frames == [NO_FRAME, tuple(event.split(b'"x"')), NO_FRAME]
