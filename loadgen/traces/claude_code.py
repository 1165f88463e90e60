"""Claude Code's session logs. One call spans several records, and only the times of its response are logged."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loadgen.traces import values
from loadgen.traces.outputs import BYTES_PER_TOKEN, Fault, UnknownOutput, text_bytes, too_few_for
from loadgen.traces.reader import Reader
from loadgen.traces.times import Stamp, read_stamp
from loadgen.traces.values import Record

_PROMPT_PARTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_UNFINISHED_BYTES_PER_TOKEN = 8  # twice the usual
_LEAST_BLOCK_TOKENS = 10  # of a tool call or of reasoning, whatever the log shows of it


@dataclass(frozen=True)
class _Asked:
    """The message or tool result that an agent's next call answers."""

    at: Stamp
    by_user: bool


@dataclass
class _Reply:
    """The sizes of a reply's blocks, which come one to a record. Their text is not kept."""

    block_bytes: dict[int, int] = field(default_factory=dict)  # by hash, since a record can be repeated
    framed_blocks: int = 0  # tool calls and reasoning

    def add(self, content: object) -> None:
        for block in content if isinstance(content, list) else [{"text": content}]:
            if not isinstance(block, dict):
                continue
            text = block.get("text") or block.get("thinking") or block.get("input")
            size = text_bytes(text)
            identity = hash((str(block.get("type")), str(block.get("id")), text if isinstance(text, str) else size))
            if identity not in self.block_bytes:
                self.block_bytes[identity] = size
                self.framed_blocks += block.get("type") in ("tool_use", "thinking", "redacted_thinking")

    def unknown_output(self, count: int, unfinished: bool) -> UnknownOutput | None:
        """A record with a null `stop_reason` may hold the count from the stream's first event, or the true one."""
        size = sum(self.block_bytes.values())
        least = size // _UNFINISHED_BYTES_PER_TOKEN + _LEAST_BLOCK_TOKENS * self.framed_blocks
        if unfinished and (count < least or (count <= 1 and not size)):
            fault = Fault.PLACEHOLDER
        elif too_few_for(count, size):
            fault = Fault.BELOW_REPLY
        elif not count:
            fault = Fault.ZERO
        else:
            return None
        return UnknownOutput(fault, size // BYTES_PER_TOKEN)


class ClaudeCode(Reader):
    """A call is taken to start at the message or tool result before it."""

    name = "Claude Code"

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        super().__init__(skipped, without_tag)
        self._rows: dict[str, int] = {}  # by message id, over all files: a resumed session repeats its history
        self._finished: set[int] = set()  # rows for which a record has given a `stop_reason`

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return "type" in record and not record.keys().isdisjoint({"sessionid", "uuid", "leafuuid", "messageid"})

    def begin(self, file: Path) -> None:
        super().begin(file)
        inner, name = file.parent.name == "subagents", file.name.partition(".")[0]
        self._session, self._subagent = (file.parent.parent.name, name) if inner else (name, "")
        self._owners: dict[str, str] = {}  # of a sidechain's records, by uuid
        self._asked: dict[str, _Asked] = {}  # by agent
        self._replies: dict[int, _Reply] = {}  # by row

    def _agent(self, record: Record) -> str:
        if self._subagent or str(record.get("issidechain")).lower() != "true":
            return self._subagent or "main"
        own = str(record.get("uuid"))
        self._owners[own] = str(record.get("agentid") or self._owners.get(str(record.get("parentuuid")), own))
        return self._owners[own]

    def add(self, record: Record, line: int) -> None:
        agent, message = self._agent(record), values.fields(record.get("message"))
        if (kind := str(record.get("type")).lower()) == "user":
            blocks: Any = message["content"] if isinstance(message.get("content"), list) else []
            spoke = not any(isinstance(block, dict) and block.get("type") == "tool_result" for block in blocks)
            spoke = spoke and not record.get("ismeta") and not record.get("iscompactsummary")
            if waiting := self._asked.get(agent):
                spoke = spoke or waiting.by_user
            self._asked[agent] = _Asked(read_stamp(record, "timestamp"), spoke)
        elif kind == "assistant":
            self._answer(record, message, agent, line)

    def _answer(self, record: Record, message: Record, agent: str, line: int) -> None:
        usage = values.fields(message.get("usage"))
        at = read_stamp(record, "timestamp")
        parts = [0 if values.given(usage, name) is None else values.tokens(usage, name) for name in _PROMPT_PARTS]
        if not sum(parts):
            raise ValueError("a message that no model wrote, or with no usage")
        output = values.tokens(usage, "output_tokens")
        identity = str(message.get("id") or record.get("uuid") or at.value)
        if (row := self._rows.get(identity)) is None:
            asked = self._asked.pop(agent, _Asked(at, by_user=False))
            session = str(record.get("sessionid") or self._session)
            row = self.table.add(0, 0, session=session, agent=agent, from_user=asked.by_user)
            self.times.add(line, asked.at if asked.at.value < at.value else at, at)
            self._rows[identity] = row
        self.times.move_end(row, at)
        self.table.prompt[row] = sum(parts)
        self.table.cached[row] = parts[2]
        self._set_output(row, message, output)

    def _set_output(self, row: int, message: Record, count: int) -> None:
        """The last record's count holds, but that of an unfinished record never replaces a final one."""
        table = self.table
        reply = self._replies.setdefault(row, _Reply())
        reply.add(message.get("content"))
        if message.get("stopreason"):
            self._finished.add(row)
        elif row in self._finished:
            count = max(count, table.output[row])
        table.output[row] = count
        unfinished = "stopreason" in message and row not in self._finished
        if unknown := reply.unknown_output(count, unfinished):
            table.unknown_outputs[row] = unknown
        else:
            table.unknown_outputs.pop(row, None)
