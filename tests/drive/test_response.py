"""Reading many responses at once, with the kernel's stamps and, as on other systems, without them."""

import socket
import time
from types import SimpleNamespace

import gevent
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import until
from support.drive import BODY, HEAD, answering, chat_endpoint, read_as_polled
from support.mock import chunk

from loadgen.drive import chunks, polling, receiver, response, wire
from loadgen.drive.connection import Connection, Exchange
from loadgen.protocols.apis import APIS
from loadgen.protocols.outcome import Outcome
from loadgen.protocols.stream import Decoder


def exchange_on(connection):
    exchange = Exchange(sent_at=0)
    connection.exchange([HEAD, BODY], 60, exchange)
    return exchange


def compact(event):
    """As real servers write it, which the decoder has a shortcut for."""
    return event.replace(b": ", b":").replace(b", ", b",")


def text_of(exchange):
    return exchange.response.reply().text


@pytest.mark.parametrize("kernel_stamps", [True, False])
def test_every_response_is_read_whole_and_in_order(serve, monkeypatch, kernel_stamps):
    monkeypatch.setattr(wire, "KERNEL_STAMPS", kernel_stamps)
    monkeypatch.setattr(polling, "KERNEL_STAMPS", kernel_stamps)
    events = [chunk({"content": f" {number}"}) for number in range(24)]

    def answer(exchange):
        exchange.begin()
        for number, event in enumerate(events):
            time.sleep(0.01 * (number % 2))  # so that some reads hold two
            exchange.write(event)
        exchange.write(b"")

    def user():
        connection = Connection(endpoint)
        exchanges = [exchange_on(connection), exchange_on(connection)]
        connection.close()
        return exchanges

    endpoint = chat_endpoint(answering(serve, answer))
    users = [gevent.spawn(user) for _ in range(80)]
    exchanges = [exchange for user in users for exchange in user.get()]
    assert {exchange.failure for exchange in exchanges} == {None}
    assert {text_of(exchange) for exchange in exchanges} == {"".join(f" {number}" for number in range(24))}


def test_each_piece_has_the_time_that_it_arrived(serve, monkeypatch):
    """There are enough for some to be decoded together."""
    monkeypatch.setattr(receiver, "_MOST_FIELDS_OF_TEXTS", 3 * 4)
    exchange = Exchange(sent_at=0)
    written_at = []

    def last_read():
        return exchange.response.size_bytes + len(exchange.response._receiver._kept)

    def write_and_await_its_reading(served):
        read_before = last_read()
        written_at.append(time.monotonic())
        served.write(compact(chunk({"content": "a"})))
        while last_read() == read_before:
            time.sleep(0.001)
        time.sleep(0.006)

    def answer(served):
        served.begin()
        until(lambda: exchange.response.status)
        for _ in range(12):
            write_and_await_its_reading(served)
        written_at.append(time.monotonic())
        served.write(b"")

    Connection(chat_endpoint(answering(serve, answer))).exchange([HEAD, BODY], 60, exchange)
    arrived_at = [exchange.sent_at + at_s for at_s in exchange.response.reply().output_s]
    assert len(arrived_at) == 12
    clock_error_s = 0.005  # between the kernel's wall clock and the monotonic one
    for number, at in enumerate(arrived_at):
        assert written_at[number] - clock_error_s < at < written_at[number + 1]


def framed(*chunks):
    return b"".join(b"%x\r\n%b\r\n" % (len(data), data) for data in chunks)


def test_chunks_that_were_read_together_share_the_time_of_their_read():
    event = compact(chunk({"content": "a"}))
    by_read = [[event], [event, event], [event[:9], event[9:]], [event]]
    for reads, times_s in [(by_read[:2], [1, 2, 2]), (by_read, [1, 2, 2, 3, 3, 4])]:
        pieces = [data for read in reads for data in read]
        assert chunks.chunk_times_s(pieces, [framed(*read) for read in reads], [1, 2, 3, 4][: len(reads)]) == times_s


def test_a_body_that_stays_open_ends_though_its_last_event_came_in_two_reads(serve, monkeypatch):
    monkeypatch.setattr(response, "_LINGER_S", 0.01)
    exchange = Exchange(sent_at=0)

    def answer(served):
        served.begin()
        until(lambda: exchange.response.status)
        served.write(b": " + b"a" * (wire.SMALL_READ_BYTES - 19) + b"\n\ndata: [DONE]\n\n")
        served.server.stopping.wait()

    Connection(chat_endpoint(answering(serve, answer))).exchange([HEAD, BODY], 5, exchange)
    assert exchange.failure is None


HEADERS = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


@pytest.fixture
def socket_pair():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        yield ours, theirs


def test_a_full_read_of_whole_tls_records_is_followed_at_once_by_the_rest(socket_pair):
    ours, theirs = socket_pair
    event = framed(compact(chunk({"content": "a"})))
    pending = bytearray()

    def whole_records(data):
        """As TLS does, it holds back a record that is cut."""
        pending.extend(data)
        size = len(pending) if data == HEADERS else len(pending) - len(pending) % len(event)
        plain = bytes(pending[:size])
        del pending[:size]
        return plain

    reading = response.Response(SimpleNamespace(socket=ours, decrypt=whole_records), APIS["chat"])
    for data in (HEADERS, event, 50 * event):
        theirs.sendall(data)
        read_as_polled(ours)
    reading.release()
    assert reading.reply().text == 51 * "a"


TEXT_EVENT = compact(chunk({"content": "@"}))
TEXT_EVENTS = st.text(max_size=40).map(lambda text: TEXT_EVENT.replace(b'"@"', orjson.dumps(text)))
OTHER_EVENTS = st.sampled_from(
    [
        compact(chunk({"reasoning": "b"})),
        compact(chunk({"content": "c"}, created=1)),
        compact(chunk({"content": "d" * 200})),  # its size has three digits
        compact(chunk({"content": "e" * 1500})),
        compact(chunk({"content": "f"})) * 2,
        compact(chunk({"content": None})),
        b": ping\r\n\r\n",
    ]
)
READS = st.lists(st.lists(st.one_of(*[TEXT_EVENTS] * 4, OTHER_EVENTS), min_size=1, max_size=4), max_size=16)


@given(READS, st.sets(st.integers(0, 15), max_size=2))
def test_any_mix_of_events_in_any_reads_gives_each_its_text_and_its_reads_time(reads, cut_reads):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        reading = response.Response(SimpleNamespace(socket=ours, decrypt=None), APIS["chat"])
        reading.arrivals.sent_at = 0.0  # these sockets have no stamps, so a read's number is its time
        expected = Decoder()

        def arrive(data, number):
            theirs.sendall(data)
            read_as_polled(ours, float(number))

        arrive(HEADERS, 0)
        for number, events in enumerate(reads):
            data = framed(*events)
            for part in [data[:20], data[20:]] if number in cut_reads and len(data) > 20 else [data]:
                arrive(part, number)
            expected.feed((number, event) for event in events)
        arrive(b"0\r\n\r\n", len(reads))
        assert reading.ended.is_set()
        reading.release()
    assert (reading.failure, reading.keep_alive) == (None, True)
    assert (reading.reply().text, reading.reply().output_s) == (expected.reply.text, expected.reply.output_s)


def response_in_mid_stream(ours, theirs, event, api="chat"):
    reading = response.Response(SimpleNamespace(socket=ours, decrypt=None), APIS[api])
    for data in [HEADERS, *[framed(event)] * 8]:
        theirs.sendall(data)
        read_as_polled(ours)
    return reading


def test_only_the_text_is_kept_of_events_that_repeat_and_a_cut_call_has_it_all(socket_pair):
    reading = response_in_mid_stream(*socket_pair, compact(chunk({"content": "a"})))
    assert reading._receiver._kept[::3] == [b'"a"'] * 3
    reading.release()
    assert reading.reply().text == 8 * "a"


@pytest.mark.parametrize("size_line", [b"20\r\n", b""])
@pytest.mark.parametrize("good_chunks", [0, 1])
def test_a_wrong_chunk_size_is_found_among_events_that_repeat(socket_pair, good_chunks, size_line):
    ours, theirs = socket_pair
    event = compact(chunk({"content": "a"}))
    reading = response_in_mid_stream(ours, theirs, event)
    theirs.sendall(framed(*[event] * good_chunks) + size_line + event + b"\r\n")
    read_as_polled(ours)
    assert reading.failure.outcome is Outcome.BAD_RESPONSE
    reading.release()


@pytest.mark.parametrize("text_chunks", [0, 1])
def test_a_last_event_that_ends_like_a_text_ends_a_body_that_stays_open(socket_pair, monkeypatch, text_chunks):
    monkeypatch.setattr(response, "_LINGER_S", 0.01)
    ours, theirs = socket_pair
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}}
    event = b"event: content_block_delta\ndata: %b\n\n" % orjson.dumps(delta)
    stop = b'event: message_stop\ndata: {"type":"message_stop","metrics":{"latency":1}}\n\n'
    reading = response_in_mid_stream(ours, theirs, event, "messages")
    assert reading.frame.before
    theirs.sendall(framed(*[event] * text_chunks, event + stop))
    read_as_polled(ours)
    assert reading.ended.wait(5)
    reading.release()
    assert reading.reply().text == (9 + text_chunks) * "a"


def test_a_last_event_that_is_cut_in_its_mark_ends_a_body_that_stays_open(socket_pair, monkeypatch):
    monkeypatch.setattr(response, "_LINGER_S", 0.01)
    ours, theirs = socket_pair
    last = framed(b'event: message_stop\ndata: {"type":"message_stop"}\n\n')
    reading = response.Response(SimpleNamespace(socket=ours, decrypt=None), APIS["messages"])
    for data in (HEADERS, last[:-9], last[-9:]):
        theirs.sendall(data)
        read_as_polled(ours)
    assert reading.ended.wait(5)
    reading.release()


def test_all_open_responses_together_have_a_limit_and_give_their_room_back(serve, monkeypatch):
    monkeypatch.setattr(response, "MAX_HELD_BYTES", 8 << 20)
    mebibytes = iter([12, 6])

    def answer(exchange):
        exchange.begin()
        for _ in range(next(mebibytes)):
            exchange.write(b"a" * (1 << 20))
        exchange.write(b"")

    connection = Connection(chat_endpoint(answering(serve, answer)))
    too_large = exchange_on(connection).failure
    assert too_large.outcome is Outcome.CLIENT_ERROR
    assert too_large.error == "a worker's open responses are over the limit of 8 MiB"
    assert exchange_on(connection).failure is None
