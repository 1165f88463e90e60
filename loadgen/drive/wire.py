"""A non-blocking socket, plain or TLS, whose reads carry the kernel's time of arrival."""

import _socket
import re
import socket
import ssl
import sys
import time
from collections.abc import Callable
from functools import cache

import gevent
from gevent.monkey import get_original
from gevent.socket import wait_read, wait_write

from loadgen.net.endpoint import Endpoint
from loadgen.net.proxy import Proxy
from loadgen.workload.text import Segment

KERNEL_STAMPS = sys.platform == "linux"
READ_BYTES = 1 << 16
STAMP_SPACE = socket.CMSG_SPACE(16)
_SO_TIMESTAMPNS = 35
_IOV_MAX = 1024
CROWD = 256  # streams
_SEND_BUFFER_BYTES = 4 << 20  # or the most allowed: a prompt that fits is sent without waiting for the loop
_MAX_GATHER_S, _GATHER_FROM = 0.005, 32  # streams


@cache
def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


class Wire:
    """TLS goes through memory buffers, so that encrypted bytes come by `recvmsg` and are stamped like plain ones."""

    blocked = 0  # senders that are waiting for room in their socket

    def __init__(self, endpoint: Endpoint) -> None:
        """Connect. The caller sets the time limit."""
        self._tls: ssl.SSLObject | None = None
        self.decrypt: Callable[[bytes], bytes] | None = None
        proxy = Proxy.parse(endpoint.proxy) if endpoint.proxy else None
        first_hop = proxy or endpoint
        with socket.create_connection((first_hop.host, first_hop.port)) as cooperative:
            self.socket = _socket.socket(fileno=cooperative.detach())
        try:
            self.socket.setblocking(False)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            if KERNEL_STAMPS:
                self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            if endpoint.tls and proxy:
                self._open_tunnel(endpoint, proxy)
            if endpoint.tls:
                self._shake_hands(endpoint)
        except BaseException:
            self.socket.close()
            raise

    def _open_tunnel(self, endpoint: Endpoint, proxy: Proxy) -> None:
        """The client speaks first in TLS, so no byte of the server's can follow the proxy's answer."""
        headers = {"host": endpoint.host_and_port} | proxy.headers
        lines = [f"CONNECT {endpoint.host_and_port} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        self.send(["\r\n".join([*lines, "", ""]).encode()])
        answer = b""
        while not re.search(rb"\n\r?\n", answer) and len(answer) < READ_BYTES:
            wait_read(self.socket.fileno())
            if not (data := self.socket.recv(READ_BYTES)):
                raise ConnectionResetError("the proxy closed the connection before it opened a tunnel")
            answer += data
        if not (status := re.match(rb"HTTP/1\.[01] (\d{3})", answer)):
            raise ConnectionError("the proxy did not answer in HTTP")
        if not status[1].startswith(b"2"):
            raise ConnectionRefusedError(f"the proxy refused a tunnel with HTTP {status[1].decode()}")

    def _shake_hands(self, endpoint: Endpoint) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = _tls_context(endpoint.ca_file).wrap_bio(self._incoming, self._outgoing, server_hostname=endpoint.host)
        while True:
            try:
                tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                self.send([self._outgoing.read()])
                wait_read(self.socket.fileno())
                if not (data := self.socket.recv(READ_BYTES)):
                    raise ConnectionResetError("the server closed the connection during the TLS handshake") from None
                self._incoming.write(data)
        self.send([self._outgoing.read()])
        self._tls, self.decrypt = tls, self._decrypt

    def _decrypt(self, data: bytes) -> bytes:
        assert self._tls
        self._incoming.write(data)
        plain = b""
        try:
            while (self._incoming.pending or self._tls.pending()) and (more := self._tls.read(READ_BYTES)):
                plain += more
        except (ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            pass
        return plain

    def encode(self, segments: list[Segment]) -> list[Segment]:
        """The bytes to send. Encryption comes before the clock starts."""
        if not self._tls:
            return segments
        self._tls.write(b"".join(segments))
        return [self._outgoing.read()]

    def send(self, segments: list[Segment]) -> None:
        pending, first = list(segments), 0
        while first < len(pending):
            try:
                sent = self.socket.sendmsg(pending[first : first + _IOV_MAX])
            except BlockingIOError:
                Wire.blocked += 1
                try:
                    wait_write(self.socket.fileno())
                finally:
                    Wire.blocked -= 1
                continue
            while first < len(pending) and sent >= (size := len(pending[first])):
                sent, first = sent - size, first + 1
            if sent:
                pending[first] = memoryview(pending[first])[sent:]

    def usable(self) -> bool:
        """Whether the server has left an idle connection open and silent."""
        try:
            while (data := self.socket.recv(READ_BYTES)) and self.decrypt and not self.decrypt(data):
                pass  # a TLS session ticket
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False


def gather_reads(streams: Callable[[], int], token_gap_s: Callable[[], float] = lambda: 0.006) -> None:
    """With many streams, poll only three times in a token gap. Waking for each chunk costs more than reading it.

    The kernel has stamped the bytes, so waiting changes no time unless one stream's chunks come closer than that.
    """
    if not KERNEL_STAMPS:
        return
    sleep, polled = get_original("time", "sleep"), 0.0

    def before_poll() -> None:
        nonlocal polled
        # Where a round of reads is long, all the calls that are due leave before the next one.
        gevent.setswitchinterval(0.05 if streams() >= CROWD else 0.005)
        left_s = polled + min(_MAX_GATHER_S, token_gap_s() / 3) - time.monotonic()
        if streams() >= _GATHER_FROM and not Wire.blocked and left_s > 0:
            sleep(left_s)
        polled = time.monotonic()

    gevent.get_hub().loop.prepare(ref=False, priority=-2).start(before_poll)
