"""LiteLLM_SpendLogs, exported by psql or from /spend/logs. Of what identifies people, nothing is kept."""

import re
from array import array
from collections import Counter

from loadgen.traces import values
from loadgen.traces.limits import UNMEASURED_CHARS
from loadgen.traces.outputs import BYTES_PER_TOKEN, Fault, UnknownOutput, text_bytes, too_few_for
from loadgen.traces.reader import Reader
from loadgen.traces.times import Spelling, Stamp, read_stamp
from loadgen.traces.values import Record

TAGGED = "our own test traffic, by its tag; --include-tagged keeps it"
_INFERENCE = re.compile(r"a?(text_)?completion|a?responses|a?anthropic_messages|a?generate_content(_stream)?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_WORD_CHARS = 64
_ONE_TOKEN_S = 2.0  # a stream that goes on for longer after its first token has sent more
_FASTEST_TOKENS_PER_S = 20_000


def is_aggregate(record: Record) -> bool:
    return "spend" in record and "starttime" in record and "prompttokens" not in record


def _word(record: Record, name: str) -> str:
    return str(values.given(record, name) or "")[:_WORD_CHARS].lower()


def _cached(record: Record) -> int | None:
    """`cache_hit` is the gateway's response cache. Hits in the engine's prefix cache are in the usage."""
    metadata = values.fields(record.get("metadata"))
    for name in ("usageobject", "additionalusagevalues"):
        usage = values.fields(metadata.get(name))
        for holder, count in (
            (values.fields(usage.get("prompttokensdetails")), "cached_tokens"),
            (usage, "cache_read_input_tokens"),
        ):
            if values.given(holder, count) is not None:
                return values.tokens(holder, count)
    return None


def _body(record: Record, name: str) -> Record:
    """A stored request or response. It only checks a count, so one that is very long is passed over."""
    body = record.get(values.column(name))
    return {} if not body or (isinstance(body, str) and len(body) > UNMEASURED_CHARS) else values.fields(body)


def _objects(items: object) -> list[Record]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _reply_bytes(response: Record) -> int:
    """Of a chat completion, a text completion, an Anthropic message, or the Responses API's output."""
    parts = _objects(response.get("content")) + _objects(response.get("output"))
    for choice in _objects(response.get("choices")):
        parts += [choice, *_objects([choice.get("message")])]
    for part in parts.copy():
        parts += _objects(part.get("content"))
        parts += _objects([call.get("function") for call in _objects(part.get("tool_calls"))])
    texts = (part.get(name) for part in parts for name in ("content", "text", "reasoning_content", "arguments"))
    return sum(text_bytes(text) for text in texts if isinstance(text, str))


def _above_max_tokens(record: Record, count: int) -> bool:
    request = _body(record, "proxy_server_request")
    request = values.fields(request["body"]) if isinstance(request.get("body"), dict) else request
    limit = request.get("maxcompletiontokens") or request.get("maxtokens") or request.get("maxoutputtokens")
    return type(limit) is int and request.get("n") in (None, 1) and count > limit > 0


def _seconds_between(first: Stamp, last: Stamp | None) -> float | None:
    """None unless both are dates that read only one way."""
    return last.value - first.value if last and first.spelling == last.spelling == Spelling.DATE else None


def _streamed_s(record: Record, end: Stamp | None) -> float | None:
    try:
        return _seconds_between(read_stamp(record, "completionStartTime"), end)
    except (ValueError, values.Ambiguous):
        return None


def _too_fast(count: int, start: Stamp, end: Stamp | None) -> bool:
    took_s = _seconds_between(start, end) if count > _FASTEST_TOKENS_PER_S else None
    return bool(took_s and 0 < took_s < count / _FASTEST_TOKENS_PER_S)


def _unknown_output(record: Record, count: int, start: Stamp, end: Stamp | None) -> UnknownOutput | None:
    reply_bytes = _reply_bytes(_body(record, "response")) if record.get("response") not in (None, "", "{}") else 0
    if not count:
        fault = Fault.ZERO
    elif too_few_for(count, reply_bytes) or (count == 1 and (_streamed_s(record, end) or 0) > _ONE_TOKEN_S):
        fault = Fault.BELOW_REPLY
    elif record.get("proxyserverrequest") and _above_max_tokens(record, count):
        fault = Fault.ABOVE_LIMIT
    elif _too_fast(count, start, end):
        fault = Fault.IMPOSSIBLE
    else:
        return None
    return UnknownOutput(fault, reply_bytes // BYTES_PER_TOKEN)


class SpendLogs(Reader):
    name = "LiteLLM"
    columns = {"starttime", "prompttokens", "completiontokens"}

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        super().__init__(skipped, without_tag)
        self._requests: set[int] = set()
        self._only_uuids = True

    def _check(self, record: Record) -> None:
        call_type = _word(record, "call_type")
        if _word(record, "status") == "failure":
            raise ValueError("a failed call")
        if call_type and not _INFERENCE.fullmatch(call_type):
            raise ValueError("not a generation: an embedding, an MCP call or the like")
        if _word(record, "cache_hit") in ("true", "t"):
            raise ValueError("answered by the gateway's response cache")
        tags = values.nested(record.get("requesttags")) if self.without_tag else None
        if isinstance(tags, list) and self.without_tag in tags:
            raise ValueError(TAGGED)
        if values.given(record, "request_id") and hash(str(record["requestid"])) in self._requests:
            raise ValueError("a request_id seen before, as where pages overlap")

    def add(self, record: Record, line: int) -> None:
        self._check(record)
        start = read_stamp(record, "startTime")
        prompt = values.tokens(record, "prompt_tokens")
        if not prompt:
            raise ValueError("a prompt of 0 tokens")
        end = read_stamp(record, "endTime") if values.given(record, "endTime") else None
        session = str(named) if (named := values.given(record, "session_id")) is not None else None
        output = values.tokens(record, "completion_tokens")
        row = self.table.add(prompt, output, cached=_cached(record), session=session)
        self.times.add(line, start, end)
        if unknown := _unknown_output(record, output, start, end):
            self.table.unknown_outputs[row] = unknown
        self._only_uuids &= not session or bool(_UUID.fullmatch(session))
        self._requests.add(hash(str(record.get("requestid"))))

    def link(self) -> None:
        named = [session for session in self.table.session if session >= 0]
        if named and self._only_uuids and len(set(named)) == len(named):
            self.table.session = array("i", [-1]) * len(self.table)
            self.notes.append("No session_id is used twice: LiteLLM makes one up for each call that sends none.")
