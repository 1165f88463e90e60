"""One exchange with a server over aiohttp, timed in the same way for the primary and the shadow."""

import socket
import time
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Self

import aiohttp

from loadgen.mirror.memory import MAX_BODY_BYTES, READ_BUFFER_BYTES, Claim
from loadgen.mirror.pieces import TimedPieces
from loadgen.net.endpoint import Endpoint

_IDLE_S = 4.0  # uvicorn closes an idle connection after 5


@dataclass
class Seen:
    """What came back. Times are monotonic."""

    sent_at: float = field(default_factory=time.monotonic)
    ended_at: float = 0.0
    ending: str = "cancelled"  # or whole, connect_error, connection_lost, timeout
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    pieces: TimedPieces = field(default_factory=TimedPieces)
    size: int = 0
    kept: bool = True  # false once the answer has outgrown the limit or the budget, and its pieces are let go

    def begin(self, response: aiohttp.ClientResponse) -> None:
        self.status, self.headers = response.status, {name.lower(): value for name, value in response.headers.items()}

    def add(self, piece: bytes, claim: Claim) -> None:
        self.size += len(piece)
        if not self.kept:
            return
        self.kept = self.size <= MAX_BODY_BYTES and self.pieces.add(time.monotonic() - self.sent_at, piece, claim)
        if not self.kept:
            self.let_go(claim)

    def let_go(self, claim: Claim) -> None:
        self.pieces = TimedPieces()
        claim.release()

    def fail(self, error: BaseException) -> None:
        unreached = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        self.ending = (
            "connect_error" if unreached else "timeout" if isinstance(error, TimeoutError) else "connection_lost"
        )

    def close(self) -> None:
        self.ended_at = time.monotonic()

    def to_message(self) -> dict[str, Any]:
        return vars(self) | {"pieces": vars(self.pieces)}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        pieces = TimedPieces(**message.pop("pieces"))
        return cls(**message, pieces=pieces)


async def upload(held: deque[bytes], claim: Claim, rest: aiohttp.StreamReader | None = None) -> AsyncIterator[bytes]:
    """A request's body. The pieces that we hold are let go as they are sent, and not kept until the answer ends."""
    while held:
        yield held.popleft()
    claim.release()
    if rest is not None:
        async for piece in rest.iter_any():
            yield piece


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
        read_bufsize=READ_BUFFER_BYTES,
        max_line_size=1 << 16,
        max_field_size=1 << 16,
    )
