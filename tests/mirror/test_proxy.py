"""The mirror in the path of clients: nothing that the shadow does may reach them."""

import gzip
import http.client
import json
import socket

import pytest
from support.command import lines, until
from support.mirror import SteppedPrimary, any_server, chat
from support.mock import Exchange, chunk

from loadgen.mirror.memory import MAX_BODY_BYTES
from loadgen.store.mirror import Unrecorded


@pytest.fixture
def dead_url():
    """A port of our own at which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def hangs(exchange):
    exchange.server.stopping.wait()


def stalls_in_its_stream(exchange):
    exchange.begin()
    exchange.write(chunk({"content": "a"}))
    exchange.server.stopping.wait()


@pytest.mark.parametrize("answer", [hangs, stalls_in_its_stream])
def test_clients_get_the_same_stream_while_the_shadow_falls_behind(serve, quick_mirror, answer):
    primary = SteppedPrimary(serve)
    mirror = quick_mirror(primary=primary.url, shadow=any_server(serve, answer).url, backlog=3, drain=0)
    for _ in range(8):
        primary.check_streams_through(mirror)
    counts = mirror.stop()
    assert (counts.calls, counts.copied, counts.dropped) == (8, 3, 5)


def test_clients_get_the_same_stream_while_the_shadow_is_dead(serve, quick_mirror, dead_url):
    primary = SteppedPrimary(serve)
    mirror = quick_mirror(primary=primary.url, shadow=dead_url)
    for _ in range(8):
        primary.check_streams_through(mirror)
    counts = mirror.stop()
    assert (counts.calls, counts.copied, counts.unpaired_failures) == (8, 8, 1)


def test_a_dead_primary_is_a_bad_gateway(quick_mirror, dead_url):
    mirror = quick_mirror(primary=dead_url)
    assert mirror.status_of(chat()) == 502
    assert mirror.recorded(1)[0]["outcome"] == "connect_error"


def test_a_client_that_hangs_up_cancels_both_calls(serve, quick_mirror):
    cancelled = []

    def endless(exchange):
        exchange.begin()
        try:
            while not exchange.server.stopping.wait(0.01):
                exchange.write(chunk({"content": "a"}))
        except OSError:
            cancelled.append(exchange.server)

    primary = any_server(serve, endless)
    shadow = any_server(serve, endless)
    mirror = quick_mirror(primary=primary.url, shadow=shadow.url)
    response = mirror.open(chat())
    until(lambda: shadow.posts)
    response.close()
    response.connection.close()
    until(lambda: set(cancelled) == {primary, shadow})
    assert mirror.recorded(1)[0]["outcome"] == "cancelled"


def test_a_broken_answer_stays_broken(serve, quick_mirror):
    def breaks_off(exchange):
        exchange.begin()
        exchange.write(chunk({"content": "a"}))
        exchange.hang_up()

    mirror = quick_mirror(primary=any_server(serve, breaks_off).url)
    with pytest.raises(http.client.IncompleteRead):
        mirror.ask(chat())
    assert mirror.recorded(1)[0]["outcome"] == "connection_lost"


class TellsTheSize(Exchange):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.reply(200, {"size": len(body), "choices": [{"finish_reason": "stop"}]})


def test_odd_bodies_are_forwarded_and_counted(serve, quick_mirror):
    def check_forwarded(body, **headers):
        _, answer = mirror.ask(body, **headers)
        assert json.loads(answer)["size"] == len(body)

    mirror = quick_mirror(primary=serve(RequestHandlerClass=TellsTheSize).url)
    check_forwarded(b"{" * (MAX_BODY_BYTES + (1 << 20)))
    check_forwarded(b"not json")
    check_forwarded(gzip.compress(b" " * (2 * MAX_BODY_BYTES), 1), content_encoding="gzip")
    check_forwarded(gzip.compress(json.dumps(chat("word " * 800)).encode()), content_encoding="gzip")
    assert mirror.stop().unrecorded == {Unrecorded.TOO_LARGE: 2, Unrecorded.NOT_A_REQUEST: 1}
    (line,) = lines(mirror.folder / "capture.jsonl")
    assert line["estimated"]
    assert line["prompt_tokens"] == pytest.approx(1000, rel=0.05)
