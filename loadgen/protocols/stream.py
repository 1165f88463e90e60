"""Decoding an event stream from its timed pieces. Each event shows which API it belongs to."""

import json
import math
from collections.abc import Iterable
from typing import Any

import orjson

from loadgen.protocols import events
from loadgen.protocols.reply import Reply

MAX_EVENT_BYTES = 4 << 20
_TEXT_KEYS = (b'"content', b'"reasoning', b'"reasoning_content', b'"text', b'"thinking')
_KNOWN_EVENTS = (b"content_block_", b"_start", b"_delta", b"response.")  # "message" is taken off a name


def _other_output(delta: dict[str, Any], reply: Reply) -> str:
    text = delta.get("reasoning") or delta.get("reasoning_content") or ""
    reply.reasoned |= bool(text)
    text += delta.get("refusal") or ""
    for call in delta.get("tool_calls") or ():
        function = call.get("function") or {}
        name, arguments, index = function.get("name") or "", function.get("arguments") or "", call.get("index", 0)
        known = reply.tool_calls.get(index, ("", ""))
        reply.tool_calls[index] = (known[0] or name, known[1] + arguments)
        text += name + arguments or " "
    return text


def _token_count(choice: dict[str, Any]) -> int:
    """The tokens that a choice lists, where the request asked for `return_token_ids` or `logprobs`."""
    return len(choice.get("token_ids") or (choice.get("logprobs") or {}).get("content") or ())


def _engine_times(chunk: dict[str, Any]) -> dict[str, float]:
    """vLLM's `metrics` (with --enable-per-request-metrics), or llama.cpp's `timings`."""
    given = chunk.get("metrics") or chunk.get("timings")
    names = {
        "queue_time_ms": "queue_s",
        "time_to_first_token_ms": "prefill_s",
        "generation_time_ms": "decode_s",
        "prompt_ms": "prefill_s",
        "predicted_ms": "decode_s",
    }
    values = given.items() if isinstance(given, dict) else ()
    return {names[k]: v / 1000 for k, v in values if k in names and isinstance(v, int | float) and math.isfinite(v)}


def _frame(event: bytes, text: str) -> tuple[bytes, bytes]:
    """What comes before and after the quoted text in one whole event, where that is beyond doubt."""
    head, found, tail = event.partition(b'":"%b"' % text.encode(errors="replace"))
    lines = 3 if event.startswith(b"event: content_block_delta\n") else 2
    sure = text and found and found not in tail and event.endswith(b"\n\n") and event.count(b"\n") == lines
    return (head + b'":', tail) if sure and head.endswith(_TEXT_KEYS) else (b"", b"")


class Decoder:
    """Takes server-sent events cut anywhere. An event is timed by the piece that ends its data."""

    def __init__(self) -> None:
        self.reply = Reply()
        self._tail = b""
        self._lines: list[bytes] = []  # of an event whose data spans several
        self._after_cr = False
        self._event = b""  # its name, unless it is an ordinary message

    def feed(self, pieces: Iterable[tuple[float, bytes]]) -> None:
        head, tail, frame_size, times, parts = b"", b"", 0, self.reply.output_s, self.reply.parts
        for at_s, data in pieces:
            # Most events are the last one again with other text, and only that is parsed.
            if head and len(data) - len(quoted := data.removeprefix(head).removesuffix(tail)) == frame_size:
                try:
                    text = orjson.loads(quoted)
                except orjson.JSONDecodeError:
                    text = None
                if text and type(text) is str:
                    times.append(at_s)
                    parts.append(text)
                    continue
            outputs, whole = len(times), not (self._tail or self._lines or self._event or self._after_cr)
            if self._after_cr or b"\r" in data:
                data = self._plain_line_ends(data)
            lines = (self._tail + data).split(b"\n")
            self._tail = lines.pop()
            for line in lines:
                if line.startswith(b"data:"):
                    self._data(at_s, line[5:])
                elif line or self._lines or self._event:
                    self._other_line(at_s, line)
            if len(self._tail) > MAX_EVENT_BYTES:
                self.reply.malformed, self._tail = f"an event is over {MAX_EVENT_BYTES >> 20} MiB", b""
            head, tail = (
                _frame(data, parts[-1]) if whole and len(times) == outputs + 1 and self._only_text() else (b"", b"")
            )
            frame_size = len(head) + len(tail)

    def _only_text(self) -> bool:
        reply = self.reply
        return not (reply.finish_reason or reply.usage or reply.error or reply.tool_calls or self._tail or self._event)

    def finish(self, at_s: float) -> Reply:
        """A last event that lacks its line end still counts, if it is whole."""
        if self._tail.startswith(b"data:"):
            self._data(at_s, self._tail[5:])
        if self.reply.last_chunk:
            self.reply.engine = self.reply.engine or _engine_times(self.reply.last_chunk)
        return self.reply

    def _plain_line_ends(self, data: bytes) -> bytes:
        cut = data[1:] if self._after_cr and data.startswith(b"\n") else data
        self._after_cr = data.endswith(b"\r") or (self._after_cr and not data)
        return cut.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _other_line(self, at_s: float, line: bytes) -> None:
        if line.startswith(b"event:"):
            self._event = line[6:].strip().removeprefix(b"message")
        elif line.startswith(b"\xef\xbb\xbfdata:"):
            self._data(at_s, line[8:])
        elif line.startswith(b"error:"):  # older llama.cpp
            self.reply.error = line[6:].decode(errors="replace").strip()
        elif not line:
            text = b"\n".join(self._lines).decode(errors="replace").strip()
            if self._event == b"error":
                self.reply.error = self.reply.error or text or "an error event"
            elif text and (not self._event or self._event.startswith(_KNOWN_EVENTS)):
                self.reply.malformed = "an event is not valid JSON"
            self._lines, self._event = [], b""

    def _data(self, at_s: float, data: bytes) -> None:
        whole = b"\n".join([*self._lines, data]) if self._lines else data
        try:
            chunk = orjson.loads(whole)
        except orjson.JSONDecodeError:
            if whole.strip() in (b"[DONE]", b""):
                return
            try:  # orjson refuses half a surrogate pair or a cut UTF-8 character, which a forced length can produce
                chunk = json.loads(whole.decode(errors="replace"))
            except (ValueError, RecursionError):
                self._lines = [whole[:MAX_EVENT_BYTES]]
                return
        if self._lines:
            self._lines = []
        try:
            self._chunk(at_s, chunk)
        except (AttributeError, TypeError, KeyError):
            if not self._event or self._event.startswith(_KNOWN_EVENTS):  # another, such as a ping, may hold anything
                self.reply.malformed = "an event is not a chat completion chunk, or one of Messages or Responses"

    def _note_edges(self, at_s: float, opens: bool = True) -> None:
        reply = self.reply
        if opens and reply.opening_s is None:
            reply.opening_s = at_s
            reply.opened_empty = not reply.output_s
        if reply.finish_reason and reply.finish_s is None:
            reply.finish_s = at_s

    def _choice(self, at_s: float, choice: dict[str, Any]) -> None:
        reply, text = self.reply, None
        if reply.first_chunk_s is None:
            reply.first_chunk_s = at_s
        if delta := choice.get("delta"):
            text = delta.get("content")
            if not text or len(delta) > 1:
                text = _other_output(delta, reply) + (text or "")
        if reason := choice.get("finish_reason"):
            reply.finish_reason = str(reason)[:40]
        if text:
            reply.parts.append(text + "")  # raises unless it is a string
            reply.output_s.append(at_s)
        # A last chunk alone reveals nothing: LiteLLM passes it on, and drops those before it.
        elif (tokens := _token_count(choice)) and (reply.revealed_tokens or not reason):
            reply.revealed_tokens += tokens
            reply.parts.append("")
            reply.output_s.append(at_s)
        self._note_edges(at_s)

    def _chunk(self, at_s: float, chunk: dict[str, Any]) -> None:
        reply = self.reply
        if not (choices := chunk.get("choices")) and isinstance(kind := chunk.get("type"), str):
            if kind == "error" or self._event == b"error" or chunk.get("error"):
                reply.error = chunk.get("error") or chunk
            else:
                (events.response_event if kind.startswith("response.") else events.message_event)(reply, at_s, chunk)
                self._note_edges(at_s, opens=kind != "ping")
            return
        if choices:
            self._choice(at_s, choices[0])
            reply.echoed_prompt |= bool(chunk.pop("prompt_token_ids", None))
        if usage := chunk.get("usage"):
            reply.usage = usage
        if error := chunk.get("error"):
            reply.error = error
        elif not choices and (self._event == b"error" or chunk.get("object") == "error"):
            reply.error = chunk
        reply.last_chunk = chunk
