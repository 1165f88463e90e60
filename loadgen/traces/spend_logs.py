"""LiteLLM_SpendLogs, exported by psql or from /spend/logs. Of what identifies people, nothing is kept."""

import re
from array import array
from collections import Counter

from loadgen.traces import values
from loadgen.traces.reader import Reader
from loadgen.traces.values import Record

TAGGED = "our own test traffic, by its tag; --include-tagged keeps it"
_INFERENCE = re.compile(r"a?(text_)?completion|a?responses|a?anthropic_messages|a?generate_content(_stream)?")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def is_aggregate(record: Record) -> bool:
    return "spend" in record and "starttime" in record and "prompttokens" not in record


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


class SpendLogs(Reader):
    name = "LiteLLM"
    columns = {"starttime", "prompttokens", "completiontokens"}

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        super().__init__(skipped, without_tag)
        self._requests: set[int] = set()
        self._only_uuids = True

    def _check(self, record: Record) -> None:
        def text(name: str) -> str:
            return str(values.given(record, name) or "").lower()

        if text("status") == "failure":
            raise ValueError("a failed call")
        if text("call_type") and not _INFERENCE.fullmatch(text("call_type")):
            raise ValueError("not a generation: an embedding, an MCP call or the like")
        if text("cache_hit") in ("true", "t"):
            raise ValueError("answered by the gateway's response cache")
        tags = values.nested(record.get("requesttags")) if self.without_tag else None
        if isinstance(tags, list) and self.without_tag in tags:
            raise ValueError(TAGGED)
        if text("request_id") and hash(str(record["requestid"])) in self._requests:
            raise ValueError("a request_id seen before, as where pages overlap")

    def add(self, record: Record) -> None:
        self._check(record)
        start_s, prompt = self.dates.read(record, "startTime"), values.tokens(record, "prompt_tokens")
        if not prompt:
            raise ValueError("a prompt of 0 tokens")
        took_s = max(0.0, self.dates.read(record, "endTime") - start_s) if values.given(record, "endTime") else None
        session = str(named) if (named := values.given(record, "session_id")) is not None else None
        output = values.tokens(record, "completion_tokens")
        self.table.add(start_s, prompt, output, duration_s=took_s, cached=_cached(record), session=session)
        self._only_uuids &= not session or bool(_UUID.fullmatch(session))
        self._requests.add(hash(str(record.get("requestid"))))

    def link(self) -> None:
        named = [session for session in self.table.session if session >= 0]
        if named and self._only_uuids and len(set(named)) == len(named):
            self.table.session = array("i", [-1]) * len(self.table)
            self.notes.append("No session_id is used twice: LiteLLM makes one up for each call that sends none.")
