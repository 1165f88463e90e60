"""One HTTP response, read in gevent's hub with no greenlet switch per chunk, and decoded only when it has ended."""

import struct
import time
from collections.abc import Iterator
from typing import Any

import gevent
import httptools
from gevent.event import Event

from loadgen.drive.wire import READ_BYTES, STAMP_SPACE, Wire
from loadgen.endpoint import explain

MAX_RESPONSE_BYTES = 64 << 20
_LAST_EVENT, _LINGER_S = (b"[DONE]\n\n\r\n", b"[DONE]\n\n"), 1.0
_CLOCK_STEP_S = 0.002
_timespec = struct.Struct("ll").unpack
_monotonic = time.monotonic


def _wall_offset() -> float:
    return min(_monotonic() - time.time() for _ in range(2))


class Response:
    """The `on_` names are httptools' callbacks."""

    def __init__(self, wire: Wire) -> None:
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.parts: list[bytes] = []
        self.on_body = self.parts.append
        self.keep_alive = False
        self.failure: tuple[str, str] | None = None
        self.ended = Event()
        self.size = 0
        self.lag_s: float | None = None  # the longest that any bytes lay unread
        self.last_at: float | None = None
        self._reads: list[tuple[int, float, list[Any]]] = []  # parts before it, when we read it, the kernel's stamp
        self._lingering = gevent.get_hub().loop.timer(_LINGER_S)
        self._offset = _wall_offset()
        self._receive, self._decrypt = wire.socket.recvmsg, wire.decrypt
        self._parser: Any = httptools.HttpResponseParser(self)
        self._watcher = gevent.get_hub().loop.io(wire.socket.fileno(), 1)
        self._watcher.start(self._readable)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        if self.status and self.status >= 200:
            self.keep_alive = self._parser.should_keep_alive()
            self.end()

    def end(self, failure: tuple[str, str] | None = None) -> None:
        if not self.ended.is_set():
            self.failure = failure
            self._watcher.stop()
            self.ended.set()

    def release(self) -> None:
        """Break the cycle through the parser, so that the body is freed without the garbage collector."""
        self.end()
        self._watcher.close()
        self._lingering.close()
        self._parser = None

    def _readable(self) -> None:
        try:
            data, stamp, _, _ = self._receive(READ_BYTES, STAMP_SPACE)
            if not data:
                self._closed()
                return
            self._reads.append((len(self.parts), _monotonic(), stamp))
            if self._decrypt:
                data = self._decrypt(data)
            self.size += len(data)
            self._parser.feed_data(data)
            if data.endswith(_LAST_EVENT) and not self.ended.is_set():  # the body should end next, and may never
                self._lingering.start(self.end, update=True)
            if self.size > MAX_RESPONSE_BYTES:
                self.end(("bad_response", f"the response is over the limit of {MAX_RESPONSE_BYTES >> 20} MiB"))
        except BlockingIOError:
            pass
        except OSError as error:
            self.end(("connection_lost", explain(error)))
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keep_alive = False
            self.end(("bad_response", f"not valid HTTP: {error}"))

    def _closed(self) -> None:
        ends_by_closing = self.status and not {"content-length", "transfer-encoding"} & self.headers.keys()
        self.end(None if ends_by_closing else ("connection_lost", "the server closed the connection"))

    def pieces(self, sent_at: float) -> Iterator[tuple[float, bytes]]:
        """The body, each read with its arrival counted from the monotonic `sent_at`.

        The kernel's stamp is wall-clock, so it is used only if that clock held steady through the response.
        """
        offset, parts, reads = self._offset, self.parts, self._reads
        steady = abs(_wall_offset() - offset) < _CLOCK_STEP_S
        arrived, lag_s = sent_at, -1.0
        ends = [read[0] for read in reads[1:]] + [len(parts)]
        for (first, read_at, stamp), end in zip(reads, ends, strict=False):
            at = read_at
            if stamp and steady:
                seconds, nanoseconds = _timespec(stamp[0][2])
                if (kernel_at := seconds + offset + nanoseconds * 1e-9) < at:
                    at = kernel_at
                if read_at - at > lag_s:
                    lag_s = read_at - at
            if at > arrived:
                arrived = at
            if end > first:
                yield arrived - sent_at, parts[first] if end == first + 1 else b"".join(parts[first:end])
        self.lag_s, self.last_at = lag_s if lag_s >= 0 else None, arrived if reads else None
