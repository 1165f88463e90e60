"""The least that a Python client can spend on a token: a loop that only receives and stamps, and keeps nothing.

usage: python benchmarks/floor.py PORT STREAMS RAMP_S SECONDS

peers.py runs it as one of its rows. It reads as loadgen does, three times in a token gap, with the kernel's stamps and
delayed ACKs. It leaves each call's start and TTFT in floor.json: what the kernel and the endpoint alone add to a TTFT.
"""

import json
import select
import socket
import struct
import sys
import time
from pathlib import Path

from meter import GAP_MS

SO_TIMESTAMPNS = 35
READ_BYTES = 2048
STAMP_SPACE = socket.CMSG_SPACE(16)
BODY = json.dumps({"max_tokens": 250, "prompt": "word" * 68_000}).encode()
REQUEST = b"POST /v1/chat/completions HTTP/1.1\r\nhost: pacer\r\ncontent-length: %d\r\n\r\n%b" % (len(BODY), BODY)


def connect(port):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def main(port, streams, ramp_s, seconds):
    epoll = select.epoll()
    connections = {}
    sent_at = {}  # of the calls that await their first token, by descriptor
    calls = []

    def send(descriptor):
        sent_at[descriptor] = time.time()
        connections[descriptor].sendall(REQUEST)

    def take_first_token(descriptor, stamp):
        whole_s, nanoseconds = struct.unpack("ll", stamp)
        start = sent_at.pop(descriptor)
        calls.append((start, (whole_s - start) * 1e3 + nanoseconds / 1e6))
        connections[descriptor].setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)

    began = time.monotonic()
    while (now := time.monotonic()) < began + ramp_s + seconds:
        while len(connections) < min(streams, streams * (now - began) / ramp_s):
            connection = connect(port)
            connections[connection.fileno()] = connection
            epoll.register(connection, select.EPOLLIN)
            send(connection.fileno())
        for descriptor, _ in epoll.poll(0):
            data, ancillary, _, _ = connections[descriptor].recvmsg(READ_BYTES, STAMP_SPACE)
            if descriptor in sent_at:
                if b"data:" in data:
                    take_first_token(descriptor, ancillary[0][2])
            elif data.endswith(b"\r\n0\r\n\r\n"):
                send(descriptor)
        time.sleep(max(0, now + GAP_MS / 3000 - time.monotonic()))
    Path("floor.json").write_text(json.dumps(calls))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
