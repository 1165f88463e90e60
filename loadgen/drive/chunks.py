"""Server-sent events in the chunks of an HTTP body. A chunk is its size in hex, CRLF, its bytes, and CRLF."""

from itertools import accumulate, chain, repeat

from loadgen.protocols.stream import Frame

CHUNK_END = b"\r\n"
_EVENT_END = b"}\n\n"
MID_STREAM = _EVENT_END + CHUNK_END  # an event, then the end of its chunk: a chunked body cannot end like this
SHORT_CHUNK_BYTES = 1024  # SIZE_LINES covers the chunks that are shorter


def _size_lines() -> list[bytes]:
    lines = [b""] * SHORT_CHUNK_BYTES
    for size in range(1, SHORT_CHUNK_BYTES):
        line = b"%x\r\n" % size
        chunk_bytes = len(line) + size + len(CHUNK_END)
        if chunk_bytes < SHORT_CHUNK_BYTES:
            lines[chunk_bytes] = line
    return lines


SIZE_LINES = _size_lines()  # by the length of a whole chunk: the line that it opens with


def texts_in_frame(read: bytes, frame: Frame) -> list[bytes] | None:
    """The quoted text of each chunk of a read. None unless it holds whole chunks, each with one event in that frame."""
    lines = read.split(CHUNK_END)
    if len(lines) % 2 == 0 or lines[-1]:
        return None
    before, after = frame
    texts = []
    for number in range(1, len(lines), 2):
        event = lines[number]
        text = event.removeprefix(before).removesuffix(after)
        if len(event) - len(text) != len(before) + len(after) or lines[number - 1] != b"%x" % len(event):
            return None
        texts.append(text)
    return texts


def chunk_times_s(chunks: list[bytes], reads: list[bytes], times_s: list[float]) -> list[float]:
    """Each chunk gets the time of the read that held it. Every read must end with MID_STREAM."""
    if len(chunks) == len(reads):
        return times_s
    events_by_read = map(bytes.count, reads, repeat(MID_STREAM))
    event_times_s = list(chain.from_iterable(map(repeat, times_s, events_by_read)))
    if len(chunks) == len(event_times_s):
        return event_times_s
    events_before = accumulate((chunk.endswith(_EVENT_END) for chunk in chunks[:-1]), initial=0)
    return [event_times_s[min(count, len(event_times_s) - 1)] for count in events_before]
