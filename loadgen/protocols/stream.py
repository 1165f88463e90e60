"""Decoding a response into a Reply: a stream of server-sent events from its timed pieces, or a whole answer.

The API that was asked gets the first look at each event. The others get what it declines, since a gateway may answer
in another API's form, above all with an error.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from loadgen.protocols.api import Api, Json
from loadgen.protocols.apis import APIS, DEFAULT_API
from loadgen.protocols.reply import Reply

MAX_EVENT_BYTES = 4 << 20
_FORMATS = [api.response for api in APIS.values()]
_KNOWN_EVENT_NAMES = tuple(name for response in _FORMATS for name in response.event_names)
_TEXT_KEYS = tuple(b'"' + key for response in _FORMATS for key in response.text_keys)
_TEXT_EVENT_LINES = tuple(
    b"event: %b\n" % response.text_event_name for response in _FORMATS if response.text_event_name
)
_DATA_AFTER_BOM = b"\xef\xbb\xbfdata:"


class Frame(NamedTuple):
    """The bytes of a whole event of plain text, before and after that text with its quotes."""

    before: bytes
    after: bytes


NO_FRAME = Frame(b"", b"")


def decode_whole(answer: Json, api: Api) -> Reply:
    """An answer that was not streamed. It has no times, and its text is not kept."""
    reply = Reply(error=answer.get("error"), last_chunk=answer)
    for response in (api.response, *_FORMATS):
        if response.decode_whole(reply, answer):
            break
    return reply


def _frame(event: bytes, text: str) -> Frame:
    """The frame of one whole event, or `NO_FRAME` if there is any doubt of them."""
    before, quoted, after = event.partition(b'":"%b"' % text.encode(errors="replace"))
    if not text or not quoted or quoted in after or not before.endswith(_TEXT_KEYS):
        return NO_FRAME
    line_ends = 3 if event.startswith(_TEXT_EVENT_LINES) else 2
    if not event.endswith(b"\n\n") or event.count(b"\n") != line_ends:
        return NO_FRAME
    return Frame(before + b'":', after)


class Decoder:
    """Takes server-sent events cut anywhere. An event is timed by the piece that ends its data."""

    def __init__(self, api: Api = DEFAULT_API) -> None:
        self.reply = Reply()
        self._decode_event = api.response.decode_event
        self._partial_line = b""
        self._partial_data = b""  # of an event whose data is not yet valid JSON, and may go on in its next line
        self._event_name = b""  # empty for an ordinary message
        self._after_cr = False  # the last piece ended in a CR, so the next may open with its LF
        self._frame = NO_FRAME  # of the last event, if it was plain text
        self._outputs_at_frame = 0  # how many there were when that frame was first seen

    @property
    def repeated_frame(self) -> Frame:
        """The frame of the last two events, if they shared one, and else NO_FRAME."""
        return self._frame if len(self.reply.output_s) > self._outputs_at_frame else NO_FRAME

    def feed_texts(self, times_s: list[float], quoted: list[bytes]) -> None:
        """As `feed`, for events whose `repeated_frame` has been taken off. They are parsed as one JSON array."""
        try:
            texts = orjson.loads(b"[%b]" % b",".join(quoted))
            text = "".join(texts) if len(texts) == len(quoted) and all(texts) else None
        except (orjson.JSONDecodeError, TypeError):
            text = None
        if text:
            self.reply.output_s += times_s
            self.reply.parts.append(text)
        else:
            before, after = self._frame
            self.feed(zip(times_s, [before + each + after for each in quoted], strict=True))

    def feed(self, pieces: Iterable[tuple[float, bytes]]) -> None:
        """Takes each piece with the time that it arrived.

        Where `feed_texts` does not apply, this loop runs once for every token. It is therefore one long function
        over local names, with a shortcut: most pieces are the previous event again with other text, so once the
        bytes around that text (its frame) are known, only the text is parsed.
        """
        times = self.reply.output_s
        parts = self.reply.parts
        before, after = self._frame
        frame_size = len(before) + len(after)
        for at_s, data in pieces:
            if before:
                quoted = data.removeprefix(before).removesuffix(after)
                if len(data) - len(quoted) == frame_size:
                    try:
                        text = orjson.loads(quoted)
                    except orjson.JSONDecodeError:
                        text = None
                    if text and type(text) is str:
                        times.append(at_s)
                        parts.append(text)
                        continue

            outputs_before = len(times)
            starts_event = not (self._partial_line or self._partial_data or self._event_name or self._after_cr)
            if self._after_cr or b"\r" in data:
                data = self._plain_line_ends(data)
            lines = (self._partial_line + data).split(b"\n")
            self._partial_line = lines.pop()
            for line in lines:
                if line.startswith(b"data:"):
                    self._data_line(at_s, line[5:])
                elif line:
                    self._other_line(at_s, line)
                elif self._partial_data or self._event_name:
                    self._end_event()
            if len(self._partial_line) > MAX_EVENT_BYTES:
                self.reply.malformed = f"an event is over {MAX_EVENT_BYTES >> 20} MiB"
                self._partial_line = b""

            if starts_event and len(times) == outputs_before + 1 and self._only_text_so_far():
                before, after = _frame(data, parts[-1])
                frame_size = len(before) + len(after)
            else:
                before, after = NO_FRAME
            self._outputs_at_frame = len(times)
        self._frame = Frame(before, after)

    def finish(self, at_s: float) -> Reply:
        """A last event that lacks its line end still counts, if it is whole."""
        if self._partial_line.startswith(b"data:"):
            self._data_line(at_s, self._partial_line[5:])
        return self.reply

    def _only_text_so_far(self) -> bool:
        reply = self.reply
        if reply.finish_reason or reply.usage or reply.error or reply.tool_calls:
            return False
        return not (self._partial_line or self._event_name)

    def _plain_line_ends(self, data: bytes) -> bytes:
        if not data:
            return data
        rest = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _must_be_valid(self) -> bool:
        """An event of another name, such as a ping, may hold anything."""
        return not self._event_name or self._event_name.startswith(_KNOWN_EVENT_NAMES)

    def _other_line(self, at_s: float, line: bytes) -> None:
        if line.startswith(b"event:"):
            name = line[6:].strip()
            self._event_name = b"" if name == b"message" else name
        elif line.startswith(_DATA_AFTER_BOM):
            self._data_line(at_s, line.removeprefix(_DATA_AFTER_BOM))
        elif line.startswith(b"error:"):  # not in the standard, but some servers send it
            self.reply.error = line[6:].decode(errors="replace").strip()

    def _end_event(self) -> None:
        unparsed = self._partial_data.decode(errors="replace").strip() if self._partial_data else ""
        if self._event_name == b"error":
            self.reply.error = self.reply.error or unparsed or "an error event"
        elif unparsed and self._must_be_valid():
            self.reply.malformed = "an event is not valid JSON"
        self._partial_data = b""
        self._event_name = b""

    def _data_line(self, at_s: float, data: bytes) -> None:
        if self._partial_data:
            data = self._partial_data + b"\n" + data
        try:
            event = orjson.loads(data)
        except orjson.JSONDecodeError:
            if data.strip() in (b"[DONE]", b""):
                return
            try:  # orjson refuses half a surrogate pair or a cut UTF-8 character, which a forced length can produce
                event = json.loads(data.decode(errors="replace"))
            except (ValueError, RecursionError):
                self._partial_data = data[:MAX_EVENT_BYTES]
                return
        self._partial_data = b""
        try:
            if self._event_name == b"error" and not event.get("choices"):
                self._error_event(at_s, event)
            elif not self._decode_event(self.reply, at_s, event):
                self._event_of_another_api(at_s, event)
        except (AttributeError, TypeError, KeyError):
            if self._must_be_valid():
                self.reply.malformed = "an event is not a chat completion chunk, or one of Messages or Responses"

    def _error_event(self, at_s: float, event: Json) -> None:
        DEFAULT_API.response.decode_event(self.reply, at_s, event)  # for the usage that may come with it
        self.reply.error = event.get("error") or event

    def _event_of_another_api(self, at_s: float, event: Json) -> None:
        for response in _FORMATS:
            if response.decode_event(self.reply, at_s, event):
                return
