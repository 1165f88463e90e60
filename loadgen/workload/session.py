"""A Session is a plan: a tree of agents, each a list of calls with their lengths, waits and shared prefixes.

It holds no text. Lengths count tokens as the server will, template included.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

MAIN = "main"


def key(*parts: object) -> int:
    """A 64-bit identity for a text or a random stream, the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "big")


class Catalogue(NamedTuple):
    """Tool definitions: `size` synthetic ones of `tokens` in all, or the user's `own`, as JSON."""

    key: int
    size: int
    tokens: int
    order: Literal["stable", "reordered", "filtered"] = "stable"
    keep: float = 1.0
    own: tuple[bytes, ...] = ()


class Head(NamedTuple):
    """What opens a prompt: the system text and the tools. Equal heads share their prefix, across sessions too."""

    key: int
    system_tokens: int
    catalogue: Catalogue | None = None
    variant: int = 0  # which order or subset of the catalogue
    model: int = 0  # which of the run's models

    @property
    def tokens(self) -> int:
        return self.system_tokens + (round(self.catalogue.tokens * self.catalogue.keep) if self.catalogue else 0)


class Blocks(NamedTuple):
    """A prompt fixed by a trace. Equal ids give equal text, and what the ids do not cover is unique.

    Without `ends`, blocks are of one size and ids hold within the session. With them, ids hold over the whole trace.
    """

    ids: Sequence[int]
    tokens_each: float
    at_s: float  # when the trace made the call
    ends: Sequence[float] = ()  # where each block ends, in units of `tokens_each`
    shared_tokens: int = 0  # with `ends`: what any earlier call of the trace had sent
    inferred: bool = False  # from lengths alone
    duration_s: float | None = None  # as the trace recorded them
    cached_tokens: int | None = None


class Step(NamedTuple):
    """One planned call. Its prompt is the head, retrieved text, the history so far, the last reply, then `inputs`."""

    turn: int
    head: Head
    prompt_tokens: int
    output_tokens: int
    wait_s: float = 0.0  # after the previous call has ended and `joins` have finished
    role: Literal["user", "tool"] = "user"  # of the inputs
    inputs: tuple[int, ...] = ()  # tokens of each new message
    reply_tokens: int = 0  # of the previous reply; 0 starts the history afresh
    retrieved_key: int = 0
    retrieved_tokens: int = 0
    reset: Literal["compaction", "window", "edit"] | None = None  # why the history was dropped
    joins: tuple[str, ...] = ()  # subagents to wait for
    blocks: Blocks | None = None
    from_start: bool = False  # the wait includes the previous call, since the trace does not say when that ended


@dataclass(frozen=True, slots=True)
class Agent:
    name: str
    steps: Sequence[Step]
    parent: str | None = None
    after: int = -1  # starts when this call of the parent ends; -1 is with the session
    live_replies: bool = True  # the model's own replies go back into the history
    own_session_id: bool = False


@dataclass(frozen=True, slots=True)
class Session:
    """The root agent comes first, and every parent before its children."""

    kind: str  # its class in a mix
    agents: tuple[Agent, ...]
    gap_s: float = 0.0  # how long a user rests before it

    @property
    def start_s(self) -> float:
        """On its trace's clock."""
        return blocks.at_s if (blocks := self.agents[0].steps[0].blocks) else 0.0

    @property
    def steps(self) -> list[Step]:
        return [step for agent in self.agents for step in agent.steps]
