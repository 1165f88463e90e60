"""One exchange with a server over aiohttp, timed in the same way for the primary and the shadow."""

import socket
import time
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from loadgen.endpoint import Endpoint
from loadgen.mirror.feed import MAX_BODY_BYTES

_IDLE_S = 4.0  # uvicorn closes an idle connection after 5


@dataclass
class Seen:
    """What came back. Times are monotonic."""

    sent_at: float = field(default_factory=time.monotonic)
    ended_at: float = 0.0
    ending: str = "cancelled"  # or whole, connect_error, connection_lost, timeout, too_large
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    pieces: list[tuple[float, bytes]] = field(default_factory=list)
    size: int = 0

    def begin(self, response: aiohttp.ClientResponse) -> None:
        self.status, self.headers = response.status, {name.lower(): value for name, value in response.headers.items()}

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        if self.size <= MAX_BODY_BYTES:
            self.pieces.append((time.monotonic() - self.sent_at, piece))

    def fail(self, error: BaseException) -> None:
        unreached = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        self.ending = (
            "connect_error" if unreached else "timeout" if isinstance(error, TimeoutError) else "connection_lost"
        )

    def close(self) -> dict[str, Any]:
        self.ended_at, self.ending = time.monotonic(), "too_large" if self.size > MAX_BODY_BYTES else self.ending
        return vars(self)


def _roomy_socket(address: tuple[Any, ...]) -> socket.socket:
    """A prompt that fits the send buffer leaves in one turn of the loop."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
    return made


def client(endpoint: Endpoint) -> aiohttp.ClientSession:
    """It adds no header, keeps no cookie and decodes nothing."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0,
            socket_factory=_roomy_socket,
            keepalive_timeout=_IDLE_S,
            ssl=endpoint.tls_context() if endpoint.tls else False,
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
        auto_decompress=False,
        max_line_size=1 << 16,
        max_field_size=1 << 16,
    )
