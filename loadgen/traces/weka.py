"""WEKA traces (kv-cache-tester): recorded coding sessions with subagents, one JSON object each."""

import math
from array import array
from collections import Counter
from typing import Any

from loadgen.traces import values
from loadgen.traces.outputs import MAX_OUTPUT_TOKENS, USUAL_OUTPUT_TOKENS, Fault, output_notes
from loadgen.traces.reader import Reader, Recording
from loadgen.traces.threads import RecordedCall, Thread, plan_agents
from loadgen.traces.values import Record
from loadgen.workload.session import Blocks, Session, StandIn
from loadgen.workload.workload import Sharing, Trace

_MAX_DEPTH = 16


def _has_requests(record: Any) -> bool:
    return isinstance(record, dict) and isinstance(record.get("requests"), list)


def _optional(request: Record, name: str) -> float | None:
    return None if values.given(request, name) is None else values.number(request, name)


def _ids(request: Record) -> "array[int]":
    try:
        return array("I", request["hashids"])
    except (KeyError, TypeError, OverflowError):
        return array("Q", (block & (1 << 64) - 1 for block in values.block_ids(request, "hash_ids")))


def _call(request: Record, origin_s: float, block_tokens: int) -> RecordedCall:
    start_s, took_s = origin_s + values.number(request, "t"), _optional(request, "api_time")
    prompt, output = values.tokens(request, "in"), values.tokens(request, "out")
    if not prompt:
        raise ValueError("a prompt of 0 tokens")
    if output > MAX_OUTPUT_TOKENS:
        output = StandIn(USUAL_OUTPUT_TOKENS)
    kinds, think_s = request.get("inputtypes"), _optional(request, "think_time")
    from_user = isinstance(kinds, list) and "tool_result" not in kinds
    blocks = Blocks(_ids(request), block_tokens, start_s, duration_s=took_s)
    end_s = start_s + (took_s or 0.0)
    return RecordedCall(start_s, end_s, prompt, output, blocks, from_user, math.inf if think_s is None else think_s)


def _thread(
    requests: list[Any], origin_s: float, block_tokens: int, depth: int, skipped: Counter[str]
) -> Thread | None:
    thread = Thread([], origin_s)
    for given in requests if depth <= _MAX_DEPTH else ():
        try:
            if not isinstance(given, dict):
                raise ValueError("not an object")
            if not _has_requests(request := values.fields(given)):
                thread.calls.append(_call(request, origin_s, block_tokens))
                continue
            entry_s = origin_s + values.number(request, "t")  # a subagent's inner times count from its own entry
            if child := _thread(request["requests"], entry_s, block_tokens, depth + 1, skipped):
                thread.children.append(child)
        except ValueError as reason:
            skipped[str(reason)] += 1
    if not thread.calls:
        skipped["a subagent with no usable call" if depth else "a session with no usable call"] += 1
    thread.calls.sort(key=lambda made: made.start_s)
    return thread if thread.calls else None


def _session(record: dict[str, Any], skipped: Counter[str]) -> Session | None:
    """Block ids are local to the record, and shared with its subagents."""
    record = values.fields(record)
    block_tokens = 64 if values.given(record, "block_size") is None else values.tokens(record, "block_size")
    if not block_tokens:
        raise ValueError("'block_size' is 0")
    root = _thread(record["requests"], 0.0, block_tokens, 0, skipped)
    return Session("weka", plan_agents(root)) if root else None


class Weka(Reader):
    name = "WEKA"

    def __init__(self, skipped: Counter[str], without_tag: str | None) -> None:
        super().__init__(skipped, without_tag)
        self._sessions: list[Session] = []

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return _has_requests(record)

    def add(self, record: Record, line: int) -> None:
        if not _has_requests(record):
            raise ValueError("not a session, which has a list of 'requests'")
        if session := _session(record, self.skipped):
            self._sessions.append(session)

    def finish(self) -> Recording | None:
        if not self._sessions:
            return None
        outputs = [step.output_tokens for session in self._sessions for step in session.steps]
        faults = Counter(Fault.IMPOSSIBLE for output in outputs if isinstance(output, StandIn))
        notes = output_notes(faults, len(outputs), sum(output <= 1 for output in outputs), USUAL_OUTPUT_TOKENS)
        trace = Trace(self.name, True, Sharing.RECORDED, notes=tuple(notes), common_clock=False)
        return Recording(tuple(self._sessions), trace)
