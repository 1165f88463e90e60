"""From the calls that each agent made, and when, to a Session's waits, turns and joins."""

import bisect
import math
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from typing import NamedTuple

from loadgen.workload.session import MAIN, Agent, Blocks, Head, Session, Step

_NO_HEAD = Head(0, 0)  # the blocks cover the system prompt and the tools too
TURN_PAUSE_S = 30.0  # where a trace does not say who spoke, a pause this long is taken as the user's


class Made(NamedTuple):
    """A call that was made."""

    start_s: float
    end_s: float
    prompt_tokens: int
    output_tokens: int
    blocks: Blocks
    from_user: bool | None = None
    think_s: float = math.inf  # the pause before it, where the trace gives one


@dataclass
class Thread:
    """One agent's calls, in order."""

    calls: list[Made]
    start_s: float
    children: list["Thread"] = field(default_factory=list)


def _turns(calls: list[Made], turn: int, root: bool) -> list[int]:
    turns = [turn]
    for before, made in pairwise(calls):
        spoke = made.start_s - before.end_s >= TURN_PAUSE_S if made.from_user is None else made.from_user
        turns.append(turns[-1] + (spoke and root))
    return turns


def _family(
    thread: Thread, numbers: "count[int]", parent: str | None, after: int, free_s: float, turn: int
) -> list[Agent]:
    """An agent and its descendants. `free_s` is when its parent's latest call ended."""
    calls, name = thread.calls, f"sub{next(numbers)}" if parent else MAIN
    turns, descendants, ends = _turns(calls, turn, not parent), [], {}
    for child in thread.children:
        call = bisect.bisect(calls, child.start_s, key=lambda made: made.start_s) - 1
        family = _family(
            child, numbers, name, call, calls[call].end_s if call >= 0 else thread.start_s, turns[max(call, 0)]
        )
        descendants += family
        ends[family[0].name] = (call, child.calls[-1].end_s)
    steps: list[Step] = []
    for call, made in enumerate(calls):
        # The parent often goes on meanwhile, so it waits only for the subagents that had ended by then.
        joins = tuple(child for child, (spawn, end_s) in ends.items() if spawn < call and end_s <= made.start_s)
        gap_s = max(0.0, made.start_s - max([free_s, *(ends.pop(child)[1] for child in joins)]))
        # WEKA's think_time keeps adding up after a call with no api_time, so the real gap caps it.
        wait_s = min(made.think_s, gap_s) if call else gap_s if parent else 0.0
        untimed = bool(call and not joins and made.blocks.ends) and calls[call - 1].blocks.duration_s is None
        lengths = (made.prompt_tokens, made.output_tokens)
        steps.append(Step(turns[call], _NO_HEAD, *lengths, wait_s, joins=joins, blocks=made.blocks, from_start=untimed))
        free_s = made.end_s
    return [Agent(name, tuple(steps), parent, after, live_replies=False), *descendants]


def agents(root: Thread) -> tuple[Agent, ...]:
    return tuple(_family(root, count(1), None, -1, 0.0, 0))


def without_pauses(session: Session) -> Session:
    """For a trace whose times cannot show them."""
    unpaused = (
        replace(agent, steps=tuple(step._replace(wait_s=0.0) for step in agent.steps)) for agent in session.agents
    )
    return replace(session, agents=tuple(unpaused))
