"""WEKA traces (kv-cache-tester): recorded coding sessions with subagents, one JSON object each."""

import math
from array import array
from collections import Counter
from typing import Any, NamedTuple

from loadgen.workload.distribution import MAX_TOKENS
from loadgen.workload.session import MAIN, Agent, Blocks, Head, Session, Step

_NO_HEAD = Head(0, 0)  # the block ids cover the system prompt and the tools too
_MAX_DEPTH = 16


class _Row(NamedTuple):
    start_s: float
    end_s: float
    think_s: float
    prompt_tokens: int
    output_tokens: int
    ids: "array[int]"
    from_user: bool


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and isinstance(record.get("requests"), list)


def _number(request: dict[str, Any], name: str, default: float | None = None) -> float:
    value = request.get(name)
    if value in (None, ""):
        if default is None:
            raise ValueError(f"no '{name}'")
        return default
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if isinstance(value, bool) or not 0 <= number < math.inf:
        raise ValueError(f"'{name}' is not a number of 0 or more")
    return number


def _row(request: dict[str, Any], origin_s: float) -> _Row:
    start_s = origin_s + _number(request, "t")
    prompt, output = int(_number(request, "in")), int(_number(request, "out"))
    if not 0 < prompt <= MAX_TOKENS or output > MAX_TOKENS:
        raise ValueError(f"a length is 0 or over {MAX_TOKENS:,} tokens")
    try:
        ids = array("Q", (int(block) & (1 << 64) - 1 for block in request["hash_ids"]))
    except (KeyError, TypeError, ValueError):
        raise ValueError("'hash_ids' is not a list of integers") from None
    kinds = request.get("input_types")
    from_user = isinstance(kinds, list) and "tool_result" not in kinds
    end_s = start_s + _number(request, "api_time", 0.0)
    return _Row(start_s, end_s, _number(request, "think_time", math.inf), prompt, output, ids, from_user)


class _Reader:
    def __init__(self, block_tokens: int, skipped: Counter[str]) -> None:
        self.block_tokens, self.skipped, self.named = block_tokens, skipped, 0

    def _sort(self, requests: list[Any], origin_s: float) -> tuple[list[_Row], list[tuple[float, list[Any]]]]:
        rows, children = [], []
        for request in requests:
            try:
                if not isinstance(request, dict):
                    raise ValueError("not an object")
                if recognises(request):  # a subagent, whose inner times count from its own entry
                    children.append((origin_s + _number(request, "t"), request["requests"]))
                else:
                    rows.append(_row(request, origin_s))
            except ValueError as reason:
                self.skipped[str(reason)] += 1
        return sorted(rows, key=lambda row: row.start_s), children

    def agents(
        self, requests: list[Any], origin_s: float, above: tuple[str, ...], after: int, free_s: float, turn: int
    ) -> tuple[list[Agent], float]:
        """An agent and its descendants, and when it ended. `free_s` is when its parent's last call ended."""
        rows, children = self._sort(requests, origin_s)
        if not rows or len(above) > _MAX_DEPTH:
            self.skipped["a subagent with no usable call" if above else "a session with no usable call"] += 1
            return [], origin_s
        name = f"sub{self.named}" if above else MAIN
        self.named += 1
        turns = [turn]
        for row in rows[1:]:
            turns.append(turns[-1] + (row.from_user and not above))
        descendants, ends = [], {}
        for start_s, inner in children:
            call = sum(row.start_s <= start_s for row in rows) - 1
            began_s = rows[call].end_s if call >= 0 else origin_s
            family, end_s = self.agents(inner, start_s, (*above, name), call, began_s, turns[max(call, 0)])
            if family:
                descendants += family
                ends[family[0].name] = (call, end_s)
        steps: list[Step] = []
        for call, row in enumerate(rows):
            # The parent often goes on meanwhile, so it waits only for the subagents that had ended by then.
            joins = tuple(child for child, (spawn, end_s) in ends.items() if spawn < call and end_s <= row.start_s)
            gap_s = max(0.0, row.start_s - max([free_s, *(ends.pop(child)[1] for child in joins)]))
            # think_time keeps adding up after a call with no api_time, so the real gap caps it.
            wait_s = min(row.think_s, gap_s) if call else gap_s if above else 0.0
            blocks = Blocks(row.ids, self.block_tokens, row.start_s)
            lengths = (row.prompt_tokens, row.output_tokens)
            steps.append(Step(turns[call], _NO_HEAD, *lengths, wait_s, joins=joins, blocks=blocks))
            free_s = row.end_s
        agent = Agent(name, tuple(steps), above[-1] if above else None, after, live_replies=False)
        return [agent, *descendants], free_s


def read_session(record: dict[str, Any], skipped: Counter[str]) -> Session | None:
    """Block ids are local to the record, and shared with its subagents."""
    block_tokens = int(_number(record, "block_size", 64))
    if not block_tokens:
        raise ValueError("'block_size' is 0")
    agents, _ = _Reader(block_tokens, skipped).agents(record["requests"], 0.0, (), -1, 0.0, 0)
    return Session("weka", tuple(agents)) if agents else None
