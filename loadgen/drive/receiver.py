r"""Reading one response's socket in gevent's hub, and choosing when its reads are parsed.

This is the hot path. Only `_read` runs for every token. Most reads are one HTTP chunk that holds the previous event
again, with other text. The bytes that repeat are the event's frame, and once it is known only the text is kept:

    30\r\n     data: {"choices":[{"delta":{"content":  " a"  }}]}\n\n      \r\n
    size line  the frame, before                       text  and after     CHUNK_END

A read that may end the response is parsed at once.
"""

from contextlib import suppress
from typing import Any, Protocol

from loadgen.drive import acks
from loadgen.drive.arrivals import Reads
from loadgen.drive.chunks import CHUNK_END, MID_STREAM, SHORT_CHUNK_BYTES, SIZE_LINES, texts_in_frame
from loadgen.drive.polling import BATCH_FROM_STREAMS, awaiting_first_token, streaming
from loadgen.drive.wire import READ_BYTES, SMALL_READ_BYTES, STAMP_SPACE, Wire
from loadgen.net.endpoint import explain
from loadgen.protocols.classify import CallResult
from loadgen.protocols.outcome import Outcome
from loadgen.protocols.stream import NO_FRAME, Frame

_OPENING_READS = 6  # the headers, a role chunk or the events that open a stream, and then the first token
_FIELDS = 3  # that `_kept` has for each read
_MOST_FIELDS_OF_READS = 48 * _FIELDS
_MOST_FIELDS_OF_TEXTS = 256 * _FIELDS
# A read that fills its buffer makes the next so many times larger. Keeping reads of the largest size would fragment
# the heap, since Python allocates the whole buffer for each read and then shrinks it.
_READ_GROWTH = 8


class ParsedResponse(Protocol):
    """What a receiver needs of a `Response`, which explains each."""

    between_chunks: bool

    @property
    def frame(self) -> Frame: ...

    def take_reads(self, reads: Reads) -> None: ...

    def take_texts(self, reads: Reads) -> None: ...

    def take_close(self) -> None: ...

    def end(self, failure: CallResult | None = None) -> None: ...


class Receiver:
    # What `_read` touches lies together. Between two tokens of a stream, other streams push it out of the CPU's cache.
    __slots__ = (
        "__dict__",
        "_after_text",
        "_before_text",
        "_decrypt",
        "_end_mark",
        "_frame_bytes",
        "_kept",
        "_read_bytes",
        "_receive",
    )

    def __init__(self, wire: Wire, response: ParsedResponse, end_mark: bytes) -> None:
        """`end_mark` is bytes that the last event holds, in an API with no `[DONE]`."""
        self._socket = wire.socket
        self._response = response
        self._end_mark = end_mark
        self._receive = wire.socket.recvmsg
        self._decrypt = wire.decrypt
        self._read_bytes = SMALL_READ_BYTES
        # For each read in turn: its text if there is a frame and else its bytes, our time, and the kernel's stamp.
        self._kept: list[Any] = []
        self._expect(NO_FRAME)
        self._counted_reads = 0
        self._is_on_ack_trial = False
        self._is_stopped = False
        self._descriptor = wire.socket.fileno()
        awaiting_first_token.add(self._descriptor, self._read_opening)

    def stop(self) -> None:
        """What has been read is kept for `hand_over`."""
        self._is_stopped = True
        awaiting_first_token.remove(self._descriptor)
        streaming.remove(self._descriptor)
        if self._is_on_ack_trial:
            acks.ack_policy.drop_trial()

    def hand_over(self) -> None:
        """Have all that is kept parsed."""
        fields = self._kept
        if not fields:
            return
        self._kept = []
        reads = Reads(fields[0::_FIELDS], fields[1::_FIELDS], fields[2::_FIELDS])
        if self._before_text:
            self._response.take_texts(reads)
        else:
            self._response.take_reads(reads)
        self._expect(self._response.frame)

    def _expect(self, frame: Frame) -> None:
        self._frame = frame
        self._before_text = frame.before
        self._after_text = frame.after + CHUNK_END
        self._frame_bytes = len(self._before_text) + len(self._after_text)

    def _read_opening(self, now: float) -> None:
        """Counts the opening reads and those of an ACK trial, which keeps counting out of `_read`."""
        self._read(now)
        self._counted_reads += 1
        if self._counted_reads == _OPENING_READS:
            self.hand_over()  # so that the frame is known
        if self._is_stopped or self._counted_reads < _OPENING_READS:
            return
        try:
            self._choose_acks()
            if not self._is_on_ack_trial:
                awaiting_first_token.remove(self._descriptor)
                streaming.add(self._descriptor, self._read)
        except OSError as error:  # raised in the hub, it would stop the reading of every response
            self._response.end(CallResult(Outcome.CLIENT_ERROR, explain(error)))

    def _choose_acks(self) -> None:
        policy = acks.ack_policy
        is_worker_busy = len(streaming) >= BATCH_FROM_STREAMS
        if self._is_on_ack_trial:
            if self._counted_reads == _OPENING_READS + acks.TRIAL_READS:
                self._is_on_ack_trial = False
                policy.judge_trial(self._socket)
        elif is_worker_busy and policy.delay_is_harmless:
            acks.delay_acks(self._socket)
        elif is_worker_busy and policy.needs_trial:
            policy.start_trial(self._socket)
            self._is_on_ack_trial = True

    def _read(self, now: float) -> None:
        receive = self._receive  # called as attributes, these two would be looked for as methods first
        decrypt = self._decrypt
        before = self._before_text
        try:
            data, ancillary, _, _ = receive(self._read_bytes, STAMP_SPACE)
            if before and len(data) == self._read_bytes:  # the buffer has cut a chunk, which would lose the frame
                with suppress(OSError):  # after a reset, the next read finds a chunked body cut off
                    rest, newer_ancillary, _, _ = receive(READ_BYTES, STAMP_SPACE)
                    data += rest
                    ancillary = newer_ancillary or ancillary
            plain = decrypt(data) if decrypt else data
        except BlockingIOError:
            return
        except OSError as error:
            self._response.end(CallResult(Outcome.CONNECTION_LOST, explain(error)))
            return
        stamp = ancillary[0][2] if ancillary else b""
        size = len(plain)
        if before and size < SHORT_CHUNK_BYTES:
            event = plain.removeprefix(SIZE_LINES[size])
            text = event.removeprefix(before).removesuffix(self._after_text)
            is_in_frame = len(text) + self._frame_bytes == len(event) < size  # all three were there to remove
            if is_in_frame and not (self._end_mark and self._end_mark in text):
                self._kept += (text, now, stamp)
                if len(self._kept) >= _MOST_FIELDS_OF_TEXTS:
                    self.hand_over()
                return
        if not data:
            self.hand_over()
            self._response.take_close()
            return
        self._take_other_read(plain, now, stamp)
        if len(data) == self._read_bytes < READ_BYTES and not self._is_stopped:  # more is probably waiting
            self._read_bytes = min(READ_BYTES, self._read_bytes * _READ_GROWTH)
            self._read(now)

    def _take_other_read(self, plain: bytes, now: float, stamp: bytes) -> None:
        may_be_last = self._end_mark and self._end_mark in plain
        if not self._before_text:
            self._kept += (plain, now, stamp)
            is_mid_stream = self._response.between_chunks and plain.endswith(MID_STREAM)
            may_wait = is_mid_stream and not may_be_last and len(self._kept) < _MOST_FIELDS_OF_READS
        elif not may_be_last and (texts := texts_in_frame(plain, self._frame)):
            for text in texts:
                self._kept += (text, now, stamp)
            may_wait = len(self._kept) < _MOST_FIELDS_OF_TEXTS
        else:  # the texts so far go first
            self.hand_over()
            self._expect(NO_FRAME)
            self._kept += (plain, now, stamp)
            may_wait = False
        if not may_wait:
            self.hand_over()
