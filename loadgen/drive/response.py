"""One HTTP response, read in gevent's hub with no greenlet switch per chunk, and decoded only when it has ended."""

import re
import struct
import time
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import gevent
import httptools
from gevent.event import Event

from loadgen.drive.polling import openings, streams
from loadgen.drive.wire import READ_BYTES, STAMP_SPACE, Wire
from loadgen.net.endpoint import explain

MAX_RESPONSE_BYTES = 64 << 20
MAX_HELD_BYTES = 2 << 30  # by all of a worker's responses, beyond the first MiB of each
_MIB = 1 << 20
_MID_STREAM = b"}\n\n\r\n"  # an event, then the end of its HTTP chunk: a body cannot end like this
_LAST_EVENT = re.compile(
    rb'data: ?\[DONE\]\r?\n|"type": ?"(message_stop|response\.(completed|incomplete|failed))"'
).search
_LAST_MARKS = {"chat": b"", "messages": b"message_stop", "responses": b'"usage"'}  # their last events end like any
_LINGER_S = 1.0
_CLOCK_STEP_S = 0.002
_timespec = struct.Struct("ll").unpack
_monotonic = time.monotonic
_OPENING_READS = 6  # the headers, a role chunk or the events that open a stream, and then the first token


def _wall_offset() -> float:
    return min(_monotonic() - time.time() for _ in range(2))


class Response:
    """The `on_` names are httptools' callbacks. Reads in mid-stream are stored, and later parsed together."""

    _held_bytes = 0

    def __init__(self, wire: Wire, api: str = "chat") -> None:
        self._last = _LAST_MARKS[api]
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.parts: list[bytes] = []
        self.on_body = self.parts.append
        self.keep_alive = False
        self.failure: tuple[str, str] | None = None
        self.ended = Event()
        self.size, self._room = 0, _MIB
        self.lag_s: float | None = None  # the longest that the newest bytes of a read lay unread
        self.last_at: float | None = None
        self._unparsed: list[bytes] = []
        self._times: list[float] = []  # for each read: when we made it
        self._stamps: list[Any] = []  # and when the kernel had its newest bytes
        self._marks: list[int] = []  # for each parsed read: the parts before it
        self._chunked, self._offset = False, _wall_offset()
        self._receive, self._decrypt = wire.socket.recvmsg, wire.decrypt
        self._parser: Any = httptools.HttpResponseParser(self)
        self._lingering = gevent.get_hub().loop.timer(_LINGER_S)
        self._descriptor = wire.socket.fileno()
        openings.add(self._descriptor, self._opening)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status, self._chunked = self._parser.get_status_code(), "transfer-encoding" in self.headers

    def on_message_complete(self) -> None:
        if self.status and self.status >= 200:
            self.keep_alive = self._parser.should_keep_alive()
            self.end()

    def end(self, failure: tuple[str, str] | None = None) -> None:
        if not self.ended.is_set():
            self.failure = failure
            openings.remove(self._descriptor)
            streams.remove(self._descriptor)
            self.ended.set()

    def release(self) -> None:
        """Break the cycle through the parser, so that the body is freed without the garbage collector."""
        self.end()
        self._parse()
        Response._held_bytes -= self._room - _MIB
        self._lingering.close()
        self._parser = None

    def _opening(self) -> None:
        self._readable()
        if len(self._times) >= _OPENING_READS and not self.ended.is_set():
            openings.remove(self._descriptor)
            try:
                streams.add(self._descriptor, self._readable)
            except OSError as error:  # raised in the hub, it would stop the reading of every response
                self.end(("client_error", explain(error)))

    def _readable(self) -> None:
        try:
            data, stamp, _, _ = self._receive(READ_BYTES, STAMP_SPACE)
            if not data:
                self._closed()
                return
            if self._decrypt:
                data = self._decrypt(data)
        except BlockingIOError:
            return
        except OSError as error:
            self.end(("connection_lost", explain(error)))
            return
        self._times.append(_monotonic())
        self._stamps.append(stamp and stamp[0][2])
        self._unparsed.append(data)
        self.size += len(data)
        if self.size > self._room:
            self._make_room()
        if not (self._chunked and data.endswith(_MID_STREAM)) or (self._last and self._last in data):
            self._parse()
            if not self.ended.is_set() and _LAST_EVENT(data):  # the body should end next, and may never
                self._lingering.start(self.end, update=True)

    def _make_room(self) -> None:
        self._room += _MIB
        Response._held_bytes += _MIB
        if self.size > MAX_RESPONSE_BYTES:
            self.end(("bad_response", f"the response is over the limit of {MAX_RESPONSE_BYTES >> 20} MiB"))
        elif Response._held_bytes > MAX_HELD_BYTES:
            self.end(("client_error", f"a worker's open responses are over the limit of {MAX_HELD_BYTES >> 20:,} MiB"))

    def _parse(self) -> None:
        reads, self._unparsed, mark, parts, feed = (
            self._unparsed,
            [],
            self._marks.append,
            self.parts,
            self._parser.feed_data,
        )
        try:
            for data in reads:
                mark(len(parts))
                feed(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keep_alive = False
            self.end(("bad_response", f"not valid HTTP: {error}"))

    def _closed(self) -> None:
        ends_by_closing = self.status and not self._chunked and "content-length" not in self.headers
        self.end(None if ends_by_closing else ("connection_lost", "the server closed the connection"))

    def pieces(self, sent_at: float) -> Iterator[tuple[float, bytes]]:
        """The body, each read with its arrival counted from the monotonic `sent_at`.

        The kernel's stamp is wall-clock, so it is used only if that clock held steady through the response.
        """
        offset, parts, marks = self._offset, self.parts, self._marks
        steady = abs(_wall_offset() - offset) < _CLOCK_STEP_S
        if steady and self._stamps and (stamp := self._stamps[0]):  # nothing arrives before it was asked for
            steady = _timespec(stamp)[0] + offset > sent_at - 1.5
        arrived, lag_s = sent_at, -1.0
        for first, end, at, stamp in zip(marks, [*marks[1:], len(parts)], self._times, self._stamps, strict=False):
            if stamp and steady:
                seconds, nanoseconds = _timespec(stamp)
                if (late_s := at - (seconds + offset + nanoseconds * 1e-9)) > lag_s:
                    lag_s = late_s
                if late_s > 0:
                    at -= late_s
            if at > arrived:
                arrived = at
            if end == first + 1:
                yield arrived - sent_at, parts[first]
            elif end > first:  # whole events are decoded fastest one by one
                apart = parts[first].endswith(b"\n\n")
                yield from zip(repeat(arrived - sent_at), parts[first:end] if apart else [b"".join(parts[first:end])])
        self.lag_s, self.last_at = lag_s if lag_s >= 0 else None, arrived if marks else None
