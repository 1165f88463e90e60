"""From the bytes that came back to a Call. No server's message is kept, since it may quote the prompt."""

import zlib

import orjson

from loadgen.mirror.feed import MAX_BODY_BYTES
from loadgen.mirror.relay import Seen
from loadgen.protocols import outcome
from loadgen.protocols.events import whole_reply
from loadgen.protocols.reply import Reply
from loadgen.protocols.stream import Decoder
from loadgen.store.call import Call


def _plain(seen: Seen) -> list[tuple[float, bytes]]:
    if seen.headers.get("content-encoding", "identity") == "identity":
        return seen.pieces
    inflater, pieces, left = zlib.decompressobj(zlib.MAX_WBITS | 32), [], MAX_BODY_BYTES
    for at_s, piece in seen.pieces:
        pieces.append((at_s, inflater.decompress(piece, left)))
        if (left := left - len(pieces[-1][1])) <= 0:
            raise zlib.error
    return pieces


def _judge(seen: Seen) -> tuple[str, Reply]:
    pieces, decoder = _plain(seen), Decoder()
    if seen.status and seen.status != 200:
        return outcome.refused(seen.status, b"".join(piece for _, piece in pieces))[0], Reply()
    if "json" not in seen.headers.get("content-type", ""):
        decoder.feed(pieces)
        reply = decoder.finish(seen.ended_at - seen.sent_at)
    else:
        reply = whole_reply(orjson.loads(b"".join(piece for _, piece in pieces))) if seen.ending == "whole" else Reply()
    if seen.ending != "whole" and not (reply.finish_reason or reply.error):  # a client may hang up at the last event
        return seen.ending, reply
    kind = outcome.streamed(reply, {name: value for name, value in seen.headers.items() if name != "content-type"})[0]
    return outcome.OK if kind == "empty" and not reply.usage and not reply.first_chunk_s else kind, reply


def complete(call: Call, seen: Seen, origin: float, replica_header: str) -> Reply:
    """Fill in a call's record. `unseen` is an answer that was forwarded, and that we could not read."""
    try:
        call.outcome, reply = ("unseen", Reply()) if seen.ending == "too_large" else _judge(seen)
    except zlib.error:
        call.outcome, reply = "unseen", Reply()
    except (ValueError, TypeError, AttributeError, KeyError, IndexError):
        call.outcome, reply = "bad_response", Reply()
    for name, value in outcome.observed(reply, seen.headers, replica_header).items():
        setattr(call, name, value)
    call.replica = call.replica and call.replica.encode(errors="replace").decode()[:200]
    call.status, call.chunks = seen.status, len(reply.output_s)
    call.due_s = call.start_s = seen.sent_at - origin
    call.duration_s = seen.ended_at - seen.sent_at
    if call.outcome not in (outcome.OK, outcome.CANCELLED):
        call.error = f"{call.outcome.replace('_', ' ')}" + (f", HTTP {seen.status}" if seen.status else "")
    return reply
