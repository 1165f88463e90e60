"""What does not fit a mirror's memory is forwarded intact, and counted. benchmarks/mirror_cost.py measures it."""

import base64
import gzip
import http.client
import json
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from support.command import lines
from support.mirror import chat
from support.mock import Exchange, chunk

MB = 1_000_000


def checking_server(serve, began):
    """It answers with the checksum of the request."""

    class Checksum(Exchange):
        def pieces(self):
            if length := self.headers["content-length"]:
                yield self.rfile.read(int(length))
                return
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()

        def do_POST(self):
            began.set()
            self.reply(200, {"checksum": zlib.crc32(b"".join(self.pieces())), "choices": [{"finish_reason": "stop"}]})

    server = serve()
    server.RequestHandlerClass = Checksum
    return server


def test_case_66_uploads_that_do_not_fit_are_passed_on_as_they_come(serve, mirror):
    began = threading.Event()
    proxy = mirror("--primary", checking_server(serve, began).url)

    def upload(number):
        body = json.dumps(chat(f"{number}abc " * 4 * MB)).encode()

        def pieces():
            yield body[:-1]
            assert began.wait(10), "the mirror holds every upload until it ends"
            yield body[-1:]

        connection = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30)
        connection.request("POST", "/v1/chat/completions", pieces())
        assert json.load(connection.getresponse())["checksum"] == zlib.crc32(body)

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(upload, range(5)))
    dense = gzip.compress(json.dumps(chat(more=[{}] * MB)).encode())
    assert json.loads(proxy.ask(dense, content_encoding="gzip")[1])["checksum"] == zlib.crc32(dense)
    assert proxy.ask(chat())[0] == 200
    assert proxy.stop() == 0
    counts = proxy.read("mirror.json")
    assert counts["unrecorded"].keys() == {"the memory for recording was full", "a body over the limit"}
    assert counts["calls"] + sum(counts["unrecorded"].values()) == 7
    captured = lines(proxy.folder / "capture.jsonl")
    assert len(captured) == counts["calls"] and min(line["prompt_bytes"] for line in captured) < 100


@pytest.mark.slow
def test_case_66_answers_that_do_not_fit_are_forwarded_counted_and_blamed_on_no_server(serve, mirror):
    event = chunk({"content": base64.b64encode(Random(0).randbytes(750_000)).decode()})  # it does not compress
    all_written = threading.Barrier(10, timeout=30)

    def answer(exchange):
        if exchange.body["max_tokens"] != 25:
            exchange.answer(gap_s=0)
            return
        exchange.begin()
        for _ in range(25):
            exchange.write(event)
        all_written.wait()
        exchange.end(25)

    proxy = mirror("--primary", serve(answer, answer).url, "--shadow", serve(answer, answer).url)
    assert proxy.ask(chat(tokens=2000))[0] == 200  # a long stream is packed as it comes, and loses nothing
    assert [proxy.recorded(1, f"{side}/calls.jsonl")[0]["chunks"] for side in ("primary", "shadow")] == [2000, 2000]
    with ThreadPoolExecutor(5) as pool:
        assert all(pool.map(lambda _: proxy.ask(chat(tokens=25))[1].startswith(event * 25), range(5)))
    assert proxy.stop() == 3
    unread = proxy.read("mirror.json")["unread_answers"]
    for side in ("primary", "shadow"):
        calls = lines(proxy.folder / side / "calls.jsonl")
        left_out = [call["measured"] for call in calls if call["outcome"] == "unseen"]
        assert len(calls) == 6 and len(left_out) == unread[side] > 0 and not any(left_out)
        assert f"of the {side}'s answers were not read" in proxy.stdout


@pytest.mark.slow
def test_case_66_calls_that_are_only_forwarded_are_counted_before_the_duration_ends(mirror):
    proxy = mirror("--duration", 1.5, "--warmup", 0)
    with_length = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=30)
    with_length.request("POST", "/v1/chat/completions", b" " * 34 * MB)
    assert with_length.getresponse().status == 204
    assert "1 calls were only forwarded: a body over the limit" in proxy.process.stdout.readline()
