"""Reading one response's socket in gevent's hub, and choosing when its reads are parsed.

This is the hot path. Only `_read` runs for every token. Most reads are the previous event again with other text, in an
HTTP chunk of its own, and of those it keeps the text alone. A read that may end the response is parsed at once.
"""

from typing import Any, Protocol

from loadgen.drive import acks
from loadgen.drive.arrivals import Reads
from loadgen.drive.chunks import CHUNK_END, MID_STREAM, SIZE_LINES, texts_in_frame
from loadgen.drive.polling import BATCH_FROM_STREAMS, awaiting_first_token, streaming
from loadgen.drive.wire import READ_BYTES, SMALL_READ_BYTES, STAMP_SPACE, Wire
from loadgen.net.endpoint import explain
from loadgen.protocols.classify import CallResult
from loadgen.protocols.outcome import Outcome
from loadgen.protocols.stream import NO_FRAME, Frame

_READS_TO_FIRST_TOKEN = 6  # the headers, a role chunk or the events that open a stream, and then the first token
_FIELDS = 3  # that `_kept` has for each read
_MOST_KEPT_READS = 48 * _FIELDS
_MOST_KEPT_TEXTS = 256 * _FIELDS
# A read that fills its buffer makes the next so many times larger. Going straight to the largest size would fragment
# the heap, since Python allocates the whole buffer for each read and then shrinks it.
_READ_GROWTH = 8
_MOST_CHUNK_BYTES = len(SIZE_LINES)

Ancillary = list[tuple[int, int, bytes]]  # as `recvmsg` gives it


class Parser(Protocol):
    between_chunks: bool  # whether it stopped after an event, at the end of its HTTP chunk

    @property
    def frame(self) -> Frame: ...

    def take_reads(self, reads: Reads) -> None: ...

    def take_texts(self, reads: Reads) -> None: ...

    def take_close(self) -> None: ...

    def end(self, failure: CallResult | None = None) -> None: ...


class Receiver:
    # What `_read` touches lies together. Between two tokens of a stream, other streams push it out of the CPU's cache.
    __slots__ = ("__dict__", "_after", "_before", "_decrypt", "_frame_bytes", "_kept", "_read_bytes", "_receive")

    def __init__(self, wire: Wire, parser: Parser, end_mark: bytes | None) -> None:
        """`end_mark` is found in the last event, in an API where that ends like any other."""
        self._socket = wire.socket
        self._parser = parser
        self._end_mark = end_mark
        self._receive = wire.socket.recvmsg
        self._decrypt = wire.decrypt
        self._read_bytes = SMALL_READ_BYTES
        # For each read in turn: its text if there is a frame and else its bytes, our time, and the kernel's stamp.
        self._kept: list[Any] = []
        self._expect(NO_FRAME)
        self._counted_reads = 0
        self._is_on_trial = False
        self._is_stopped = False
        self._descriptor = wire.socket.fileno()
        awaiting_first_token.add(self._descriptor, self._read_opening)

    def stop(self) -> None:
        """What has been read is kept for `hand_over`."""
        self._is_stopped = True
        awaiting_first_token.remove(self._descriptor)
        streaming.remove(self._descriptor)
        if self._is_on_trial:
            acks.ack_policy.drop_trial()

    def hand_over(self) -> None:
        """Have all that is kept parsed."""
        fields = self._kept
        if not fields:
            return
        self._kept = []
        reads = Reads(fields[0::_FIELDS], fields[1::_FIELDS], fields[2::_FIELDS])
        if self._before:
            self._parser.take_texts(reads)
        else:
            self._parser.take_reads(reads)
        self._expect(self._parser.frame)

    def _expect(self, frame: Frame) -> None:
        self._frame = frame
        self._before = frame.before
        self._after = frame.after + CHUNK_END
        self._frame_bytes = len(self._before) + len(self._after)

    def _read_opening(self, now: float) -> None:
        """A first token must be read before the second comes, so these reads have a poller of their own."""
        self._read(now)
        self._counted_reads += 1
        if self._is_stopped:
            return
        try:
            if self._counted_reads == _READS_TO_FIRST_TOKEN:
                self._settle_in()
            elif self._is_on_trial and self._counted_reads == _READS_TO_FIRST_TOKEN + acks.TRIAL_READS:
                self._is_on_trial = False
                acks.ack_policy.judge_trial()
                self._join_streaming()
        except OSError as error:  # raised in the hub, it would stop the reading of every response
            self._parser.end(CallResult(Outcome.CLIENT_ERROR, explain(error)))

    def _settle_in(self) -> None:
        self.hand_over()  # so that the frame is known
        if self._is_stopped:
            return
        self._is_on_trial = len(streaming) >= BATCH_FROM_STREAMS and acks.ack_policy.apply(self._socket)
        if not self._is_on_trial:
            self._join_streaming()

    def _join_streaming(self) -> None:
        awaiting_first_token.remove(self._descriptor)
        streaming.add(self._descriptor, self._read)

    def _read(self, now: float) -> None:
        receive = self._receive  # called as attributes, these two would be looked for as methods first
        decrypt = self._decrypt
        try:
            data, ancillary, _, _ = receive(self._read_bytes, STAMP_SPACE)
            if len(data) == self._read_bytes:
                data, ancillary = self._read_on(data, ancillary)
            plain = decrypt(data) if decrypt else data
        except BlockingIOError:
            return
        except OSError as error:
            self._parser.end(CallResult(Outcome.CONNECTION_LOST, explain(error)))
            return
        stamp = ancillary[0][2] if ancillary else b""
        before = self._before
        size = len(plain)
        if before and size < _MOST_CHUNK_BYTES:
            event = plain.removeprefix(SIZE_LINES[size])
            text = event.removeprefix(before).removesuffix(self._after)
            if len(event) - len(text) == self._frame_bytes:
                self._kept += (text, now, stamp)
                if len(self._kept) >= _MOST_KEPT_TEXTS:
                    self.hand_over()
                return
        if data:
            self._take_other_read(plain, now, stamp)
        else:
            self.hand_over()
            self._parser.take_close()

    def _read_on(self, data: bytes, ancillary: Ancillary) -> tuple[bytes, Ancillary]:
        """After a read that filled its buffer. A failure is left for the next read to find, as a close."""
        if not self._before:  # its events may all be this large
            self._read_bytes = min(READ_BYTES, self._read_bytes * _READ_GROWTH)
        try:
            more, newer_ancillary, _, _ = self._receive(READ_BYTES, STAMP_SPACE)
        except OSError:
            return data, ancillary
        return data + more, newer_ancillary or ancillary

    def _take_other_read(self, plain: bytes, now: float, stamp: bytes) -> None:
        if self._before and (texts := texts_in_frame(plain, self._frame)):
            for text in texts:
                self._kept += (text, now, stamp)
            may_wait = len(self._kept) < _MOST_KEPT_TEXTS
        elif self._before:
            self.hand_over()
            self._expect(NO_FRAME)
            self._kept += (plain, now, stamp)
            may_wait = False
        else:
            self._kept += (plain, now, stamp)
            is_mid_stream = self._parser.between_chunks and plain.endswith(MID_STREAM)
            may_be_last = self._end_mark and self._end_mark in plain
            may_wait = is_mid_stream and not may_be_last and len(self._kept) < _MOST_KEPT_READS
        if not may_wait:
            self.hand_over()
