"""One HTTP response, read in gevent's hub with no greenlet switch per chunk, and decoded only when it has ended.

This is the hot path. `_read`, `_parse` and `pieces` each do something for every token, so they keep parallel lists in
place of a record for each read, and call no helper in their loops.
"""

import re
import struct
import time
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import gevent
import httptools
from gevent.event import Event

from loadgen.drive.polling import awaiting_first_token, streaming
from loadgen.drive.wire import READ_BYTES, STAMP_SPACE, Wire
from loadgen.net.endpoint import explain
from loadgen.protocols.api import Api
from loadgen.protocols.classify import CallResult
from loadgen.protocols.outcome import Outcome

MAX_RESPONSE_BYTES = 64 << 20
MAX_HELD_BYTES = 2 << 30  # by all of a worker's responses, beyond the first MiB of each
_MIB = 1 << 20
_MID_STREAM = b"}\n\n\r\n"  # an event, then the end of its HTTP chunk: a body cannot end like this
_LAST_EVENT = re.compile(rb'data: ?\[DONE\]\r?\n|"type": ?"(message_stop|response\.(completed|incomplete|failed))"')
_LINGER_S = 1.0  # how long after its last event a body may take to end
_CLOCK_STEP_S = 0.002  # a larger change between the wall clock and the monotonic one means that the first was set
_READS_TO_FIRST_TOKEN = 6  # the headers, a role chunk or the events that open a stream, and then the first token
_unpack_timespec = struct.Struct("ll").unpack
_monotonic = time.monotonic


def _wall_to_monotonic_s() -> float:
    """What to add to a Unix time. It is read twice, in case the process was paused between the two clocks."""
    return min(_monotonic() - time.time() for _ in range(2))


class Response:
    """The `on_` names are httptools' callbacks. Reads in mid-stream are stored, and later parsed together."""

    _held_bytes = 0  # by every response in the process

    def __init__(self, wire: Wire, api: Api) -> None:
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.body_parts: list[bytes] = []
        self.size_bytes = 0  # with the headers
        self.keep_alive = False
        self.failure: CallResult | None = None  # why it did not arrive whole
        self.ended = Event()
        self.on_body = self.body_parts.append

        # Known once `pieces` has been read to its end
        self.read_lag_s: float | None = None  # the longest that the newest bytes of a read lay unread
        self.last_byte_at: float | None = None  # monotonic

        # An item for each read
        self._unparsed: list[bytes] = []
        self._read_times: list[float] = []  # when we made it
        self._kernel_stamps: list[Any] = []  # when the kernel had its newest bytes: a packed timespec, or else empty
        self._first_parts: list[int] = []  # once it is parsed: where its bytes begin in `body_parts`

        self._last_event_mark = api.response.last_event_mark
        self._allowed_bytes = _MIB
        self._chunked = False
        self._wall_to_monotonic_s = _wall_to_monotonic_s()
        self._receive = wire.socket.recvmsg
        self._decrypt = wire.decrypt
        self._parser: Any = httptools.HttpResponseParser(self)
        self._linger_timer = gevent.get_hub().loop.timer(_LINGER_S)
        self._descriptor = wire.socket.fileno()
        awaiting_first_token.add(self._descriptor, self._read_opening)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self._chunked = "transfer-encoding" in self.headers

    def on_message_complete(self) -> None:
        if self.status and self.status >= 200:
            self.keep_alive = self._parser.should_keep_alive()
            self.end()

    def end(self, failure: CallResult | None = None) -> None:
        """Only the first call counts."""
        if not self.ended.is_set():
            self.failure = failure
            awaiting_first_token.remove(self._descriptor)
            streaming.remove(self._descriptor)
            self.ended.set()

    def release(self) -> None:
        """Break the cycle through the parser, so that the body is freed without the garbage collector."""
        self.end()
        self._parse()
        Response._held_bytes -= self._allowed_bytes - _MIB
        self._linger_timer.close()
        self._parser = None

    def _read_opening(self) -> None:
        self._read()
        if len(self._read_times) >= _READS_TO_FIRST_TOKEN and not self.ended.is_set():
            awaiting_first_token.remove(self._descriptor)
            try:
                streaming.add(self._descriptor, self._read)
            except OSError as error:  # raised in the hub, it would stop the reading of every response
                self.end(CallResult(Outcome.CLIENT_ERROR, explain(error)))

    def _read(self) -> None:
        try:
            data, ancillary, _, _ = self._receive(READ_BYTES, STAMP_SPACE)
            if not data:
                self._on_closed()
                return
            if self._decrypt:
                data = self._decrypt(data)
        except BlockingIOError:
            return
        except OSError as error:
            self.end(CallResult(Outcome.CONNECTION_LOST, explain(error)))
            return
        self._read_times.append(_monotonic())
        self._kernel_stamps.append(ancillary[0][2] if ancillary else b"")
        self._unparsed.append(data)
        self.size_bytes += len(data)
        if self.size_bytes > self._allowed_bytes:
            self._allow_more()
        # Only a read that may be the last is parsed now.
        mark = self._last_event_mark
        if not (self._chunked and data.endswith(_MID_STREAM)) or (mark and mark in data):
            self._parse()
            if not self.ended.is_set() and _LAST_EVENT.search(data):  # the body should end next, and may never
                self._linger_timer.start(self.end, update=True)

    def _allow_more(self) -> None:
        self._allowed_bytes += _MIB
        Response._held_bytes += _MIB
        if self.size_bytes > MAX_RESPONSE_BYTES:
            message = f"the response is over the limit of {MAX_RESPONSE_BYTES >> 20} MiB"
            self.end(CallResult(Outcome.BAD_RESPONSE, message))
        elif Response._held_bytes > MAX_HELD_BYTES:
            message = f"a worker's open responses are over the limit of {MAX_HELD_BYTES >> 20:,} MiB"
            self.end(CallResult(Outcome.CLIENT_ERROR, message))

    def _parse(self) -> None:
        reads = self._unparsed
        self._unparsed = []
        parts = self.body_parts
        note_first_part = self._first_parts.append
        feed = self._parser.feed_data
        try:
            for data in reads:
                note_first_part(len(parts))
                feed(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keep_alive = False
            self.end(CallResult(Outcome.BAD_RESPONSE, f"not valid HTTP: {error}"))

    def _on_closed(self) -> None:
        ends_by_closing = self.status and not self._chunked and "content-length" not in self.headers
        self.end(None if ends_by_closing else CallResult(Outcome.CONNECTION_LOST, "the server closed the connection"))

    def _can_use_kernel_stamps(self, sent_at: float) -> bool:
        """They are wall-clock times, so that clock must have held steady through the response."""
        if abs(_wall_to_monotonic_s() - self._wall_to_monotonic_s) >= _CLOCK_STEP_S:
            return False
        if not self._kernel_stamps or not self._kernel_stamps[0]:
            return True
        whole_seconds, _ = _unpack_timespec(self._kernel_stamps[0])
        return bool(whole_seconds + self._wall_to_monotonic_s > sent_at - 1.5)  # nothing arrives before it is asked for

    def pieces(self, sent_at: float) -> Iterator[tuple[float, bytes]]:
        """The body as pairs of a time and the bytes that arrived then. Times count from the monotonic `sent_at`."""
        use_stamps = self._can_use_kernel_stamps(sent_at)
        offset_s = self._wall_to_monotonic_s
        parts = self.body_parts
        firsts = self._first_parts
        ends = [*firsts[1:], len(parts)]
        arrived_at = sent_at  # it never goes back
        longest_lag_s = -1.0
        for first, end, at, stamp in zip(firsts, ends, self._read_times, self._kernel_stamps, strict=False):
            if stamp and use_stamps:
                seconds, nanoseconds = _unpack_timespec(stamp)
                lag_s = at - (seconds + offset_s + nanoseconds * 1e-9)
                if lag_s > longest_lag_s:
                    longest_lag_s = lag_s
                if lag_s > 0:
                    at -= lag_s
            if at > arrived_at:
                arrived_at = at
            if end == first + 1:
                yield arrived_at - sent_at, parts[first]
            elif end > first and parts[first].endswith(b"\n\n"):  # whole events are decoded fastest one by one
                yield from zip(repeat(arrived_at - sent_at), parts[first:end])
            elif end > first:
                yield arrived_at - sent_at, b"".join(parts[first:end])
        self.read_lag_s = longest_lag_s if longest_lag_s >= 0 else None
        self.last_byte_at = arrived_at if firsts else None
