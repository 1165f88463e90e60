"""From the bytes that came back to a Call. No server's message is kept, since it may quote the prompt."""

import zlib
from collections.abc import Iterable, Iterator

import orjson

from loadgen.mirror.memory import MAX_BODY_BYTES, PIECE_BYTES, in_pieces, too_dense_to_parse
from loadgen.mirror.relay import Seen
from loadgen.protocols import outcome
from loadgen.protocols.events import whole_reply
from loadgen.protocols.reply import Reply
from loadgen.protocols.stream import Decoder
from loadgen.store.call import Call

UNSEEN = "unseen"  # the outcome of an answer that we could not read


class _Unreadable(Exception):
    """The answer is in an encoding that we do not read, or would take too much memory."""


def _inflated(pieces: Iterable[tuple[float, bytes]]) -> Iterator[tuple[float, bytes]]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    room = MAX_BODY_BYTES
    for at_s, packed in pieces:
        try:
            plain = inflater.decompress(packed, room)
        except zlib.error:
            raise _Unreadable from None
        room -= len(plain)
        if room <= 0:
            raise _Unreadable
        yield from ((at_s, piece) for piece in in_pieces(plain))  # the decoder splits a whole piece into lines


def _plain(seen: Seen) -> Iterable[tuple[float, bytes]]:
    if not seen.kept:
        raise _Unreadable
    return seen.pieces if seen.headers.get("content-encoding", "identity") == "identity" else _inflated(seen.pieces)


def _joined(pieces: Iterable[tuple[float, bytes]]) -> bytes:
    body = bytearray()
    for _, piece in pieces:
        body += piece
    return bytes(body)


def _unstreamed_reply(body: bytes) -> Reply:
    if too_dense_to_parse(body):
        raise _Unreadable
    return whole_reply(orjson.loads(body))


def _judge(seen: Seen) -> tuple[str, Reply]:
    pieces = _plain(seen)
    if seen.status and seen.status != 200:
        return outcome.refused(seen.status, _joined(pieces)[:PIECE_BYTES])[0], Reply()
    if "json" not in seen.headers.get("content-type", ""):
        decoder = Decoder()
        decoder.feed(pieces)
        reply = decoder.finish(seen.ended_at - seen.sent_at)
    else:
        reply = _unstreamed_reply(_joined(pieces)) if seen.ending == "whole" else Reply()
    if seen.ending != "whole" and not (reply.finish_reason or reply.error):  # a client may hang up at the last event
        return seen.ending, reply
    kind = outcome.streamed(reply, {name: value for name, value in seen.headers.items() if name != "content-type"})[0]
    return outcome.OK if kind == "empty" and not reply.usage and not reply.first_chunk_s else kind, reply


def complete(call: Call, seen: Seen, origin: float, replica_header: str, asked: outcome.Asked) -> Reply:
    """Fill in a call's record."""
    try:
        call.outcome, reply = _judge(seen)
    except _Unreadable:
        call.outcome, reply = UNSEEN, Reply()
    except (ValueError, TypeError, AttributeError, KeyError, IndexError):
        call.outcome, reply = "bad_response", Reply()
    for name, value in outcome.observed(reply, seen.headers, replica_header, asked).items():
        setattr(call, name, value)
    call.replica = call.replica and call.replica.encode(errors="replace").decode()[:200]
    call.status, call.chunks = seen.status, len(reply.output_s)
    call.due_s = call.start_s = seen.sent_at - origin
    call.duration_s = seen.ended_at - seen.sent_at
    if call.outcome not in (outcome.OK, outcome.CANCELLED):
        call.error = f"{call.outcome.replace('_', ' ')}" + (f", HTTP {seen.status}" if seen.status else "")
    return reply
