"""Our own records as traces: a run folder's calls, and a mirror's capture."""

import base64
import binascii
from array import array
from collections import Counter
from pathlib import Path

from loadgen.errors import BadInput
from loadgen.traces import values
from loadgen.traces.outputs import Fault, UnknownOutput
from loadgen.traces.reader import Reader
from loadgen.traces.spend_logs import TAGGED
from loadgen.traces.times import read_offset, read_stamp
from loadgen.traces.values import Record

CAPTURE, CAPTURE_VERSION = "capture.jsonl", 1
BLOCK_BYTES, HASH_BYTES = 256, 4
_MOST_CHUNKS_PER_TOKEN = 4


def _optional(record: Record, name: str) -> int | None:
    return None if values.given(record, name) is None else values.tokens(record, name)


def _unknown_output(record: Record, count: int) -> UnknownOutput | None:
    """The plan was the call's max_tokens, and a chunk holds a token, or at the least a part of one."""
    planned = _optional(record, "planned_output_tokens")
    chunks = _optional(record, "chunks") or 0
    if planned and count > planned and chunks <= planned:
        return UnknownOutput(Fault.ABOVE_LIMIT, planned)
    if chunks > _MOST_CHUNKS_PER_TOKEN * count:
        return UnknownOutput(Fault.BELOW_REPLY, planned or chunks)
    return None


class RunFolder(Reader):
    """The load's calls, each once, with the sharing that they were built to have."""

    name = "Run folder"
    time_unit_s = 1.0
    block_tokens = 1
    columns = {"session", "agent", "phase", "outcome", "starts", "dues"}

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        super().__init__(skipped, without_tag)
        self._rows: dict[str, int] = {}
        self._links: list[tuple[int, str, int, str, int]] = []

    def begin(self, file: Path) -> None:
        super().begin(file)
        self._file = str(file)

    def add(self, record: Record, line: int) -> None:
        if (
            record.get("phase") not in ("warmup", "measure")
            or record.get("outcome") == "resent"
            or record.get("retried")
        ):
            return
        good, session = record.get("outcome") == "ok", f"{self._file} {record.get('session')}"
        prompt = _optional(record, "prompt_tokens") or values.tokens(record, "planned_prompt_tokens")
        output = (good and _optional(record, "output_tokens")) or values.tokens(record, "planned_output_tokens")
        shared, head = (_optional(record, name) or 0 for name in ("shared_tokens", "prefix_tokens"))
        start = read_offset(record, "start_s")
        unknown = _unknown_output(record, output) if good else None
        row = self.table.add(
            prompt,
            output,
            duration_s=values.number(record, "duration_s"),
            cached=_optional(record, "cached_tokens"),
            session=session,
            agent=str(record.get("agent")),
            from_user=bool(record.get("startsturn")),
        )
        self.times.add(line, start)
        if unknown:
            self.table.unknown_outputs[row] = unknown
        self._rows[f"{session} {record.get('agent')}/{record.get('call')}"] = row
        self._links.append((row, f"{session} {record.get('shareswith')}", shared, str(record.get("prefix")), head))

    def link(self) -> None:
        heads: dict[str, int] = {}
        for row, earlier, shared, prefix, head in sorted(self._links, key=lambda link: self.table.start_s[link[0]]):
            self.table.link(row, self._rows.get(earlier, row), shared)
            self.table.link(row, heads.setdefault(prefix, row), head)


class Capture(Reader):
    """Blocks are spans of bytes, so shared tokens are taken in proportion from the call that first sent them."""

    name, block_tokens = "Capture", 1
    columns = {"capture", "blocks", "prompttokens"}

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        super().__init__(skipped, without_tag)
        self._keys: set[str] = set()
        self._bytes = array("q")

    def add(self, record: Record, line: int) -> None:
        if values.tokens(record, "capture") > CAPTURE_VERSION:
            raise BadInput("The capture is of a newer format than this loadgen reads. Upgrade loadgen.")
        if self.without_tag and record.get("tagged"):
            raise ValueError(TAGGED)
        if record.get("outcome") not in ("ok", "cancelled", "unseen"):
            raise ValueError("a failed call")
        try:
            ids = array("I", base64.b64decode(record.get("blocks"), validate=True))  # type: ignore[arg-type]
        except (binascii.Error, TypeError, ValueError):
            raise ValueError("'blocks' is damaged") from None
        size, key = max(1, int(min(values.number(record, "prompt_bytes"), 1 << 40))), str(record.get("key"))
        start = read_stamp(record, "at")
        row = self.table.add(
            max(1, values.tokens(record, "prompt_tokens")),
            values.tokens(record, "output_tokens"),
            duration_s=None if record.get("durations") is None else values.number(record, "duration_s"),
            cached=_optional(record, "cached_tokens"),
            session=str(record.get("session")),
            from_user=bool(record.get("fromuser")),
            ids=ids,
            id_scope=hash((key, str(record.get("model")))),
        )
        self.times.add(line, start)
        if record.get("outcome") == "ok" and not self.table.output[row]:
            self.table.unknown_outputs[row] = UnknownOutput(Fault.ZERO)
        self._bytes.append(size)
        self._keys.add(key)
        self.estimated += bool(record.get("estimated"))

    def link(self) -> None:
        table = self.table
        for row, earlier, blocks in table.repeats() if len(table) else ():
            grew = table.session[row] == table.session[earlier] and self._bytes[row] > self._bytes[earlier]
            whole = grew and blocks == table.blocks(earlier)  # then its last, partial block is taken to match too
            share = 1.0 if whole else blocks * BLOCK_BYTES / self._bytes[earlier]
            table.link(row, earlier, round(share * table.prompt[earlier]))
        if len(self._keys) > 1:
            self.notes.append(
                f"These captures were hashed with {len(self._keys)} different keys, so sessions and prefixes do not "
                "join across them. Give every mirror the same LOADGEN_MIRROR_KEY."
            )
