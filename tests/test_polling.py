"""Reading many responses at once, with the kernel's stamps and, as on other systems, without them."""

import json
import subprocess
import sys
import time

import pytest
from support.mock import chunk

CLIENT = """
import locust, gevent, json, sys
from loadgen.drive import wire
wire.KERNEL_STAMPS = sys.argv[2] == "True"
from loadgen.drive.connection import Connection, Exchange
from loadgen.endpoint import Endpoint

def call(connection):
    body = b'{"messages":[{"role":"system","content":"a"},{"role":"user","content":"b"}]}'
    head = b"POST /v1/chat/completions HTTP/1.1\\r\\ncontent-length: %d\\r\\n\\r\\n" % len(body)
    connection.exchange([head, body], 30, exchange := Exchange(0))
    return exchange.failure, b"".join(data for _, data in exchange.response.pieces(exchange.sent_at)).decode()

def user():
    connection = Connection(Endpoint.parse(sys.argv[1], "--target"))
    return [call(connection), call(connection)]

print(json.dumps([each for done in gevent.joinall([gevent.spawn(user) for _ in range(80)]) for each in done.get()]))
"""


@pytest.mark.parametrize("stamps", [True, False])
def test_every_response_is_read_whole_and_in_order(serve, stamps):
    events = [chunk({"content": f" {number}"}) for number in range(24)]

    def answer(exchange):
        exchange.begin()
        for number, event in enumerate(events):
            time.sleep(0.01 * (number % 2))  # so that some reads hold two
            exchange.write(event)
        exchange.write(b"")

    printed = subprocess.check_output(
        [sys.executable, "-c", CLIENT, serve(answer, answer).url, str(stamps)], timeout=60
    )
    assert json.loads(printed) == [[None, b"".join(events).decode()]] * 160
