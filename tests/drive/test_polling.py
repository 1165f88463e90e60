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
from loadgen.drive import response
response.MAX_HELD_BYTES = 8 << 20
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

users = gevent.joinall([gevent.spawn(user) for _ in range(int(sys.argv[3]))])
print(json.dumps([each for done in users for each in done.get()]))
"""


def calls(server, users, stamps=True):
    command = [sys.executable, "-c", CLIENT, server.url, str(stamps), str(users)]
    return json.loads(subprocess.check_output(command, timeout=60))


@pytest.mark.parametrize("stamps", [True, False])
def test_every_response_is_read_whole_and_in_order(serve, stamps):
    events = [chunk({"content": f" {number}"}) for number in range(24)]

    def answer(exchange):
        exchange.begin()
        for number, event in enumerate(events):
            time.sleep(0.01 * (number % 2))  # so that some reads hold two
            exchange.write(event)
        exchange.write(b"")

    assert calls(serve(answer, answer), 80, stamps) == [[None, b"".join(events).decode()]] * 160


def test_all_open_responses_together_have_a_limit_and_give_their_room_back(serve):
    def answer(exchange):
        exchange.begin()
        for _ in range(12 if len(exchange.server.posts) == 1 else 6):
            exchange.write(b"a" * (1 << 20))
        exchange.write(b"")

    (too_large, _), (next_one, body) = calls(serve(answer, answer), 1)
    assert too_large == ["client_error", "a worker's open responses are over the limit of 8 MiB"]
    assert (next_one, len(body)) == (None, 6 << 20)
