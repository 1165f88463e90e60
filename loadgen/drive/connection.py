"""One agent's keep-alive connection, and the exchange of one request for one response."""

import errno
import time
from contextlib import suppress
from dataclasses import dataclass

import gevent

from loadgen.drive.response import Response
from loadgen.drive.wire import Wire
from loadgen.net.endpoint import Endpoint, explain
from loadgen.protocols.apis import api_of
from loadgen.workload.text import Segment

CONNECT_TIMEOUT_S = 30.0
_STALE_WITHIN_S = 0.25  # a round trip, generously; a later close means that the server had taken the call
_OUR_OWN_LIMITS = {errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM}


@dataclass(slots=True)
class Exchange:
    """Filled in as it goes, so that a call that is cut off still leaves what it had. Times are monotonic."""

    sent_at: float
    connect_s: float | None = None
    dropped_at: float | None = None  # when a first attempt was sent, on a connection that was closing
    response: Response | None = None
    failure: tuple[str, str] | None = None


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._api = endpoint, api_of(endpoint.path) or "chat"
        self._wire: Wire | None = None

    def close(self) -> None:
        if self._wire:
            self._wire.socket.close()
            self._wire = None

    def exchange(self, request: list[Segment], timeout_s: float, into: Exchange) -> None:
        if self._wire and not self._wire.usable():
            self.close()
        reused = self._wire is not None
        self._attempt(request, timeout_s, into)
        # A server may close an idle connection just as we send. That is no failure: any client sends again.
        unanswered = into.failure and into.failure[0] == "connection_lost" and into.response and not into.response.size
        if reused and unanswered and time.monotonic() - into.sent_at < _STALE_WITHIN_S:
            into.dropped_at, into.response, into.failure = into.sent_at, None, None
            self._attempt(request, timeout_s, into)

    def _connect(self, timeout_s: float, into: Exchange) -> Wire | None:
        began = time.monotonic()
        try:
            with gevent.Timeout(min(timeout_s, CONNECT_TIMEOUT_S), TimeoutError("connecting timed out")):
                self._wire = Wire(self._endpoint)
        except OSError as error:
            into.failure = ("client_error" if error.errno in _OUR_OWN_LIMITS else "connect_error", explain(error))
        into.sent_at = time.monotonic()
        into.connect_s = into.sent_at - began
        return self._wire

    def _attempt(self, request: list[Segment], timeout_s: float, into: Exchange) -> None:
        if not (wire := self._wire or self._connect(timeout_s, into)):
            return
        segments, all_sent = wire.encode(request), False
        response = into.response = Response(wire, self._api)
        try:
            with gevent.Timeout(timeout_s, False):
                into.sent_at = time.monotonic()
                with suppress(OSError):  # a server can refuse and hang up before it has read all: the reader sees why
                    wire.send(segments)
                    all_sent = True
                response.ended.wait()
            response.end(("timeout", f"no end to the response within {timeout_s:g} s"))
            into.failure = response.failure
        finally:
            response.release()
            if not (response.keep_alive and all_sent):
                self.close()
