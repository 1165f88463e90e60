"""A forward proxy on loopback that shares no code with the product."""

import base64
import select
import socket
import socketserver
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit


class SeenRequest(NamedTuple):
    method: str
    target: str
    headers: dict


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            self._relay()

    def _relay(self):
        self.upstream = None
        self.tunnel = False
        pending = b""
        while True:
            sockets = [self.request, self.upstream] if self.upstream else [self.request]
            ready = select.select(sockets, [], [])[0][0]
            data = ready.recv(1 << 16)
            if not data:
                break
            if ready is self.upstream:
                self.request.sendall(data)
            elif self.tunnel:
                self.upstream.sendall(data)
            else:
                pending = self._forward(pending + data)
        if self.upstream:
            self.upstream.close()

    def _forward(self, pending):
        """Pass on one request, once it is whole, and give what is left."""
        head, whole, body = pending.partition(b"\r\n\r\n")
        first, *lines = head.decode().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        if not whole or len(body) < int(headers.get("content-length", 0)):
            return pending
        method, target, _ = first.split()
        self.server.seen.append(SeenRequest(method, target, dict(headers)))
        if headers.pop("proxy-authorization", None) != self.server.authorization:
            self.request.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")
            return b""
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        self.upstream = self.upstream or socket.create_connection(("127.0.0.1", url.port))
        if method == "CONNECT":
            self.tunnel = True
            self.request.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            lines = [f"{method} {url.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
            self.upstream.sendall("\r\n".join([*lines, "", ""]).encode() + body)
        return b""


class Proxy(socketserver.ThreadingTCPServer):
    """`seen` has each request. Whatever the host, it connects to loopback."""

    daemon_threads = True

    def __init__(self, login=None):
        super().__init__(("127.0.0.1", 0), Relay)
        self.seen = []
        self.authorization = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"http://{self.address}"
