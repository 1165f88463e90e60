"""A non-blocking socket, plain or TLS, whose reads carry the kernel's time of arrival."""

import _socket
import re
import socket
import ssl
import sys
from collections.abc import Callable
from functools import cache

from gevent.socket import wait_read, wait_write

from loadgen.net.endpoint import Endpoint
from loadgen.net.proxy import Proxy
from loadgen.workload.text import Segment

KERNEL_STAMPS = sys.platform == "linux"  # whether the kernel can tell us when it received a read's bytes
READ_BYTES = 1 << 16
SMALL_READ_BYTES = 479  # holds a usual chunk. Python allocates the whole size, and up to this from a pool of its own
_TLS_RECORD_BYTES = 1 << 14
STAMP_SPACE = socket.CMSG_SPACE(16)  # room in `recvmsg` for one timestamp
_SO_TIMESTAMPNS = 35  # Linux's socket option, which Python does not name
_IOV_MAX = 1024  # the most segments that one `sendmsg` takes
_SEND_BUFFER_BYTES = 4 << 20  # or the most allowed: a prompt that fits is sent without waiting for the loop


def request_head(request_line: str, headers: dict[str, str]) -> str:
    """All but the empty line that ends it, so that more headers can follow."""
    lines = [request_line, *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join(lines) + "\r\n"


@cache
def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


class Wire:
    """TLS goes through memory buffers, so that encrypted bytes come by `recvmsg` and are stamped like plain ones."""

    blocked_senders = 0  # in the whole process: those that are waiting for room in their socket

    def __init__(self, endpoint: Endpoint) -> None:
        """Connect. The caller sets the time limit."""
        self._tls: ssl.SSLObject | None = None
        self.decrypt: Callable[[bytes], bytes] | None = None  # None on a plain connection
        proxy = Proxy.parse(endpoint.proxy) if endpoint.proxy else None
        first_hop = proxy or endpoint
        with socket.create_connection((first_hop.host, first_hop.port)) as gevent_socket:
            # A socket that gevent has not patched can be read in its hub, where nothing may wait.
            self.socket = _socket.socket(fileno=gevent_socket.detach())
        try:
            self._set_options()
            if endpoint.tls and proxy:
                self._open_tunnel(endpoint, proxy)
            if endpoint.tls:
                self._shake_hands(endpoint)
        except BaseException:
            self.socket.close()
            raise

    def _set_options(self) -> None:
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        if KERNEL_STAMPS:
            self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)

    def _receive(self, if_closed: str) -> bytes:
        """Wait for the next bytes while connecting."""
        wait_read(self.socket.fileno())
        data = self.socket.recv(READ_BYTES)
        if not data:
            raise ConnectionResetError(if_closed) from None
        return data

    def _open_tunnel(self, endpoint: Endpoint, proxy: Proxy) -> None:
        """The client speaks first in TLS, so no byte of the server's can follow the proxy's answer."""
        headers = {"host": endpoint.host_and_port} | proxy.headers
        head = request_head(f"CONNECT {endpoint.host_and_port} HTTP/1.1", headers)
        self.send([f"{head}\r\n".encode()])
        answer = b""
        while not re.search(rb"\n\r?\n", answer) and len(answer) < READ_BYTES:
            answer += self._receive(if_closed="the proxy closed the connection before it opened a tunnel")
        status_line = re.match(rb"HTTP/1\.[01] (\d{3})", answer)
        if not status_line:
            raise ConnectionError("the proxy did not answer in HTTP")
        status = status_line[1].decode()
        if not status.startswith("2"):
            raise ConnectionRefusedError(f"the proxy refused a tunnel with HTTP {status}")

    def _shake_hands(self, endpoint: Endpoint) -> None:
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        tls = _tls_context(endpoint.ca_file).wrap_bio(self._incoming, self._outgoing, server_hostname=endpoint.host)
        while True:
            try:
                tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                self.send([self._outgoing.read()])
                answer = self._receive(if_closed="the server closed the connection during the TLS handshake")
                self._incoming.write(answer)
        self.send([self._outgoing.read()])
        self._tls = tls
        self.decrypt = self._decrypt

    def _decrypt(self, data: bytes) -> bytes:
        """This runs for every chunk. Mostly that is one small record, and then the first read takes it all."""
        assert self._tls
        self._incoming.write(data)
        plain = b""
        try:  # it costs nothing, where `contextlib.suppress` does
            plain = self._tls.read(SMALL_READ_BYTES)
            while self._incoming.pending or len(plain) == SMALL_READ_BYTES:
                more = self._tls.read(_TLS_RECORD_BYTES)
                if not more:
                    break
                plain += more
        except (ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            pass
        return plain

    def encode(self, segments: list[Segment]) -> list[Segment]:
        """The bytes to send. This is apart from `send`, so that encryption comes before a call's clock starts."""
        if not self._tls:
            return segments
        plain = memoryview(b"".join(segments))
        records: list[Segment] = []
        # A record at a time, since the buffer keeps its largest size for as long as the connection lasts.
        for first in range(0, len(plain), _TLS_RECORD_BYTES):
            self._tls.write(plain[first : first + _TLS_RECORD_BYTES])
            records.append(self._outgoing.read())
        return records

    def send(self, segments: list[Segment]) -> None:
        """The segments are never joined, which would copy a whole prompt for each call."""
        pending = list(segments)
        first = 0  # of those not wholly sent
        while first < len(pending):
            try:
                sent_bytes = self.socket.sendmsg(pending[first : first + _IOV_MAX])
            except BlockingIOError:
                self._wait_for_room()
                continue
            for segment in pending[first : first + _IOV_MAX]:
                size = len(segment)
                if sent_bytes < size:
                    pending[first] = memoryview(segment)[sent_bytes:]
                    break
                sent_bytes -= size
                first += 1

    def _wait_for_room(self) -> None:
        Wire.blocked_senders += 1
        try:
            wait_write(self.socket.fileno())
        finally:
            Wire.blocked_senders -= 1

    def usable(self) -> bool:
        """Whether the server has left an idle connection open and silent."""
        try:
            while True:
                data = self.socket.recv(READ_BYTES)
                only_tls = data and self.decrypt and not self.decrypt(data)  # such as a session ticket
                if not only_tls:
                    return False
        except BlockingIOError:
            return True
        except OSError:
            return False
