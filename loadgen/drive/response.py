"""One HTTP response, parsed in gevent's hub with no greenlet switch for a chunk. receiver.py reads its bytes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from itertools import repeat
from typing import Any

import gevent
import httptools
from gevent.event import Event

from loadgen.drive.arrivals import Arrivals, Reads
from loadgen.drive.chunks import MID_STREAM, chunk_times_s
from loadgen.drive.receiver import Receiver
from loadgen.drive.wire import Wire
from loadgen.protocols.api import Api
from loadgen.protocols.classify import CallResult
from loadgen.protocols.outcome import Outcome
from loadgen.protocols.reply import Reply
from loadgen.protocols.stream import NO_FRAME, Decoder, Frame

MAX_RESPONSE_BYTES = 64 << 20
MAX_HELD_BYTES = 2 << 30  # by all of a worker's responses, beyond the first MiB of each
_MIB = 1 << 20
_HEADERS_END = b"\r\n\r\n"
_LAST_EVENT = re.compile(rb'data: ?\[DONE\]\r?\n|"type": ?"(message_stop|response\.(completed|incomplete|failed))"')
_LINGER_S = 1.0  # how long after its last event a body may take to end
_LAST_EVENT_BYTES = 32  # at least the longest that `_LAST_EVENT` matches
_OK = int(HTTPStatus.OK)


def _in_whole_events(chunks: list[bytes]) -> list[bytes]:
    """Whole events are decoded fastest one by one, and pieces of them when they are joined."""
    return chunks if chunks[0].endswith(b"\n\n") else [b"".join(chunks)]


@dataclass(slots=True)
class _Held:
    """The memory that responses hold. As a class attribute of `Response`, each change would slow all its methods."""

    bytes: int = 0


_held = _Held()  # by every response in the process


class Response:
    """The `on_` names are httptools' callbacks, and the `take_` names are its receiver's."""

    def __init__(self, wire: Wire, api: Api) -> None:
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.body_parts: list[bytes] = []  # of a refusal; a stream's are taken out as they are decoded
        self.size_bytes = 0  # the approximate size of the parsed reads, with the headers
        self.keep_alive = False
        self.failure: CallResult | None = None  # why it did not arrive whole
        self.arrivals = Arrivals()
        self.ended = Event()
        self.on_body = self.body_parts.append
        self.between_chunks = False  # whether the parser stopped where both an HTTP chunk and an event may begin

        self._end_mark = api.response.last_event_mark
        self._previous_tail = b""  # the end of the bytes that were last searched, in which the last event may begin
        self._decoder = Decoder(api)
        self._allowed_bytes = _MIB
        self._chunked = False
        self._crash: Exception | None = None
        self._parser: Any = httptools.HttpResponseParser(self)
        self._linger_timer: Any = None
        self._receiver = Receiver(wire, self, self._end_mark)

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
            self._receiver.stop()
            self.ended.set()

    def release(self) -> None:
        """Parse what is left, and break the cycles through the parser and the receiver, so that it is freed at once."""
        self.end()
        self._receiver.hand_over()
        _held.bytes -= self._allowed_bytes - _MIB
        if self._linger_timer:
            self._linger_timer.close()
        del self._parser, self._receiver
        if self._crash:
            raise self._crash

    def reply(self) -> Reply:
        """Call this once, after `release`."""
        return self._decoder.finish(self.arrivals.latest_s or 0.0)

    @property
    def frame(self) -> Frame:
        """What the next read probably holds around its text, or NO_FRAME."""
        return self._decoder.repeated_frame if self.between_chunks else NO_FRAME

    def take_reads(self, reads: Reads) -> None:
        """All but the last hold whole events in whole HTTP chunks."""
        self._take(self._parse_reads, reads)

    def take_texts(self, reads: Reads) -> None:
        """Each was an HTTP chunk with one event, and only what was within `frame` is left of it."""
        self._take(self._decode_texts, reads)

    def take_close(self) -> None:
        ends_by_closing = self.status and not self._chunked and "content-length" not in self.headers
        self.end(None if ends_by_closing else CallResult(Outcome.CONNECTION_LOST, "the server closed the connection"))

    def _take(self, parse: Callable[[list[bytes], list[float]], None], reads: Reads) -> None:
        try:
            parse(reads.data, self.arrivals.times_s(reads.read_at, reads.stamps))
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keep_alive = False
            self.end(CallResult(Outcome.BAD_RESPONSE, f"not valid HTTP: {error}"))
        except Exception as error:  # a fault of ours, to be raised outside the hub
            self._crash = error
            self.end()
        while self.size_bytes > self._allowed_bytes and not self.ended.is_set():
            self._allow_more()

    def _decode_texts(self, texts: list[bytes], times_s: list[float]) -> None:
        self.size_bytes += sum(map(len, texts)) + len(texts) * sum(map(len, self.frame))
        self._decoder.feed_texts(times_s, texts)

    def _parse_reads(self, reads: list[bytes], times_s: list[float]) -> None:
        last = reads[-1]
        is_mid_stream = self.between_chunks and last.endswith(MID_STREAM)
        if len(reads) > 1 and not is_mid_stream:
            self._parse(reads[:-1], times_s[:-1])
            self._parse(reads[-1:], times_s[-1:])
        else:
            self._parse(reads, times_s)
        if not is_mid_stream or (self._end_mark and self._end_mark in last):
            self._look_for_last_event(last)

    def _parse(self, reads: list[bytes], times_s: list[float]) -> None:
        """Where there are several reads, each holds whole events in whole HTTP chunks."""
        joined = b"".join(reads)
        self.size_bytes += len(joined)
        try:
            self._parser.feed_data(joined)
            self.between_chunks = self._chunked and (joined.endswith(MID_STREAM) or self._ends_headers(joined))
        finally:  # what came before a fault in the framing still counts
            if self.body_parts and self.status == _OK:
                self._decode(self.body_parts, reads, times_s)
                self.body_parts.clear()

    def _ends_headers(self, data: bytes) -> bool:
        """Whether these were the response's first bytes, and just its headers."""
        is_first = self.size_bytes == len(data)
        return is_first and data.find(_HEADERS_END) == len(data) - len(_HEADERS_END)

    def _decode(self, chunks: list[bytes], reads: list[bytes], times_s: list[float]) -> None:
        if len(reads) > 1:
            self._decoder.feed(zip(chunk_times_s(chunks, reads, times_s), chunks, strict=True))
        else:
            self._decoder.feed(zip(repeat(times_s[0]), _in_whole_events(chunks)))

    def _look_for_last_event(self, data: bytes) -> None:
        """The body should end after it, and may never."""
        if not self.ended.is_set() and _LAST_EVENT.search(self._previous_tail + data):
            self._linger_timer = self._linger_timer or gevent.get_hub().loop.timer(_LINGER_S)
            self._linger_timer.start(self.end, update=True)
        self._previous_tail = data[-_LAST_EVENT_BYTES:]

    def _allow_more(self) -> None:
        self._allowed_bytes += _MIB
        _held.bytes += _MIB
        if self.size_bytes > MAX_RESPONSE_BYTES:
            message = f"the response is over the limit of {MAX_RESPONSE_BYTES >> 20} MiB"
            self.end(CallResult(Outcome.BAD_RESPONSE, message))
        elif _held.bytes > MAX_HELD_BYTES:
            message = f"a worker's open responses are over the limit of {MAX_HELD_BYTES >> 20:,} MiB"
            self.end(CallResult(Outcome.CLIENT_ERROR, message))
