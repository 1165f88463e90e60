"""Claude Code's session logs. One call spans several records, and only the times of its response are logged."""

from collections import Counter
from pathlib import Path
from typing import Any

from loadgen.traces import values
from loadgen.traces.reader import Reader
from loadgen.traces.values import Record

_PROMPT_PARTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class ClaudeCode(Reader):
    """A call is taken to start at the message or tool result before it."""

    name = "Claude Code"

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        super().__init__(skipped, without_tag)
        self._rows: dict[str, int] = {}  # by message id, over all files: a resumed session repeats its history

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return "type" in record and not record.keys().isdisjoint({"sessionid", "uuid", "leafuuid", "messageid"})

    def begin(self, file: Path) -> None:
        super().begin(file)
        inner, name = file.parent.name == "subagents", file.name.partition(".")[0]
        self._session, self._subagent = (file.parent.parent.name, name) if inner else (name, "")
        self._owners: dict[str, str] = {}  # of a sidechain's records, by uuid
        self._asked: dict[str, tuple[float, bool]] = {}  # by agent: when, and whether the user spoke

    def _agent(self, record: Record) -> str:
        if self._subagent or str(record.get("issidechain")).lower() != "true":
            return self._subagent or "main"
        own = str(record.get("uuid"))
        self._owners[own] = str(record.get("agentid") or self._owners.get(str(record.get("parentuuid")), own))
        return self._owners[own]

    def add(self, record: Record) -> None:
        agent, message = self._agent(record), values.fields(record.get("message"))
        if (kind := str(record.get("type")).lower()) == "user":
            blocks: Any = message["content"] if isinstance(message.get("content"), list) else []
            spoke = not any(isinstance(block, dict) and block.get("type") == "tool_result" for block in blocks)
            spoke = spoke and not record.get("ismeta") and not record.get("iscompactsummary")
            self._asked[agent] = (self.dates.read(record, "timestamp"), spoke or self._asked.get(agent, (0, False))[1])
        elif kind == "assistant":
            self._answer(record, message, agent)

    def _answer(self, record: Record, message: Record, agent: str) -> None:
        usage, table, at_s = values.fields(message.get("usage")), self.table, self.dates.read(record, "timestamp")
        parts = [0 if values.given(usage, name) is None else values.tokens(usage, name) for name in _PROMPT_PARTS]
        if not sum(parts):
            raise ValueError("a message that no model wrote, or with no usage")
        identity, output = str(message.get("id") or record.get("uuid") or at_s), values.tokens(usage, "output_tokens")
        if (row := self._rows.get(identity)) is None:
            start_s, spoke = self._asked.pop(agent, (at_s, False))
            session = str(record.get("sessionid") or self._session)
            row = table.add(min(start_s, at_s), 0, 0, session=session, agent=agent, from_user=spoke)
            self._rows[identity] = row
        table.prompt[row], table.cached[row], table.output[row] = sum(parts), parts[2], output
        table.duration_s[row] = max(0.0, at_s - table.start_s[row])
