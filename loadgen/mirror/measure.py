"""From the bytes that came back to a Call. No server's message is kept, since it may quote the prompt."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus

import orjson

from loadgen.mirror.answer import Answer
from loadgen.mirror.memory import MAX_BODY_BYTES, PIECE_BYTES, in_pieces, too_dense_to_parse
from loadgen.mirror.pieces import TimedPiece
from loadgen.mirror.request import GZIP_OR_ZLIB
from loadgen.protocols.api import Api
from loadgen.protocols.classify import classify_refusal, classify_reply
from loadgen.protocols.measurement import SentRequest, measure_response
from loadgen.protocols.outcome import NOT_FAILED, Outcome
from loadgen.protocols.reply import Reply
from loadgen.protocols.stream import Decoder, decode_whole
from loadgen.store.call import Call

_MAX_REPLICA_CHARS = 200


class _Unreadable(Exception):
    """The answer is in an encoding that we do not read, or would take too much memory."""


@dataclass(frozen=True)
class _Decoded:
    outcome: Outcome
    reply: Reply = field(default_factory=Reply)


def storable(header_value: str, max_chars: int) -> str:
    """A header may be of any length, and need not be valid UTF-8."""
    return header_value.encode(errors="replace").decode()[:max_chars]


def _decompressed(pieces: Iterable[TimedPiece]) -> Iterator[TimedPiece]:
    decompressor = zlib.decompressobj(GZIP_OR_ZLIB)
    room_bytes = MAX_BODY_BYTES
    for at_s, compressed in pieces:
        try:
            plain = decompressor.decompress(compressed, room_bytes)
        except zlib.error:
            raise _Unreadable from None
        room_bytes -= len(plain)
        if room_bytes <= 0:
            raise _Unreadable
        for piece in in_pieces(plain):  # the decoder splits a whole piece into lines
            yield at_s, piece


def _plain_pieces(answer: Answer) -> Iterable[TimedPiece]:
    if not answer.kept:
        raise _Unreadable
    if answer.headers.get("content-encoding", "identity") == "identity":
        return answer.pieces
    return _decompressed(answer.pieces)


def _joined(pieces: Iterable[TimedPiece]) -> bytes:
    body = bytearray()
    for _, piece in pieces:
        body += piece
    return bytes(body)


def _reply(answer: Answer, api: Api) -> Reply:
    pieces = _plain_pieces(answer)
    if "json" not in answer.headers.get("content-type", ""):
        decoder = Decoder(api)
        decoder.feed(pieces)
        return decoder.finish(answer.ended_at - answer.sent_at)
    if answer.cut_short_by:
        return Reply()
    body = _joined(pieces)
    if too_dense_to_parse(body):
        raise _Unreadable
    return decode_whole(orjson.loads(body), api)


def _decode(answer: Answer, api: Api) -> _Decoded:
    if answer.status and answer.status != HTTPStatus.OK:
        body = _joined(_plain_pieces(answer))
        return _Decoded(classify_refusal(answer.status, body[:PIECE_BYTES]).outcome)
    reply = _reply(answer, api)
    if answer.cut_short_by and not (reply.finish_reason or reply.error):  # a client may hang up at the last event
        return _Decoded(answer.cut_short_by, reply)
    # A real client need not ask for a stream, or for usage, and then nothing shows whether its reply was empty.
    headers = {name: value for name, value in answer.headers.items() if name != "content-type"}
    outcome = classify_reply(reply, headers).outcome
    if outcome is Outcome.EMPTY and not reply.usage and not reply.first_chunk_s:
        return _Decoded(Outcome.OK, reply)
    return _Decoded(outcome, reply)


def fill_in(call: Call, answer: Answer, request: SentRequest, clock_origin: float, replica_header: str) -> Reply:
    """Complete a call's record. `clock_origin` is the monotonic time of 0 on the mirror's clock."""
    try:
        decoded = _decode(answer, request.api)
    except _Unreadable:
        decoded = _Decoded(Outcome.UNSEEN)
    except (ValueError, TypeError, AttributeError, LookupError):
        decoded = _Decoded(Outcome.BAD_RESPONSE)
    measure_response(decoded.reply, answer.headers, replica_header, request).copy_to(call)
    if call.replica:
        call.replica = storable(call.replica, _MAX_REPLICA_CHARS)
    call.outcome = decoded.outcome
    call.status = answer.status
    call.chunks = len(decoded.reply.output_s)
    call.start_s = answer.sent_at - clock_origin
    call.due_s = call.start_s
    call.duration_s = answer.ended_at - answer.sent_at
    if call.outcome not in NOT_FAILED:
        in_words = call.outcome.replace("_", " ")
        call.error = f"{in_words}, HTTP {answer.status}" if answer.status else in_words
    return decoded.reply
