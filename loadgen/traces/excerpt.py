"""The part of a trace that a replay sends: a range of time, at a speed, with the calls that are too long dealt with."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal

from loadgen.traces.threads import Made, Thread, agents, without_pauses
from loadgen.workload.session import Agent, Blocks, Session, Step
from loadgen.workload.shape import CoarseTrace
from loadgen.workload.workload import Workload

TooLong = Literal["scale", "cut", "skip"]


def _cut(step: Step, blocks: Blocks, new_tokens: int, limit: int) -> tuple[tuple[int, int], Blocks]:
    """The middle of the prompt goes. Its new tokens stay new, or every later call would be all hits."""
    output = min(step.output_tokens, limit // 2)
    prompt = min(step.prompt_tokens, limit - output)
    kept = max(0, prompt - new_tokens)
    if not blocks.ends:
        return (prompt, output), blocks._replace(ids=blocks.ids[: int(kept // blocks.tokens_each)])
    runs = sum(end < kept for end in blocks.ends) + 1
    ends = [min(end, kept) for end in blocks.ends[:runs]]
    return (prompt, output), blocks._replace(ids=blocks.ids[:runs], ends=ends, inferred=False)


@dataclass
class Excerpt:
    """A session under way at `from_s` keeps each agent's last earlier call, at a time below 0, to prime with."""

    from_s: float = 0.0
    to_s: float = math.inf
    speed: float = 1.0
    too_long: TooLong = "scale"
    limit: float = math.inf  # tokens of one call
    counts: Counter[str] = field(default_factory=Counter)
    _sent: dict[int, float] = field(default_factory=dict)  # how far each run of text has been sent

    def within(self, limit: float) -> "Excerpt":
        return Excerpt(self.from_s, self.to_s, self.speed, self.too_long, limit)

    def public(self) -> dict[str, Any]:
        span = {"from_s": self.from_s, "to_s": self.to_s if self.to_s < math.inf else None, "speed": self.speed}
        return span | {
            "too_long": self.too_long,
            "calls": self.counts["calls"],
            "too_long_calls": self.counts["too_long"],
        }

    def flags(self) -> str:
        end = f" --to {self.to_s:.10g}" if self.to_s < math.inf else ""
        return f" --speed {self.speed:g} --from {self.from_s:.10g}{end} --too-long {self.too_long}"

    def _reshared(self, blocks: Blocks) -> Blocks:
        """What the calls that are left out would have cached is not shared."""
        shared = 0.0
        for run, end in zip(blocks.ids, blocks.ends, strict=False):
            shared = max(shared, min(end, sent := self._sent.get(run, 0)))
            self._sent[run] = max(sent, end)
        return blocks._replace(shared_tokens=int(shared))

    def _calls(self, agent: Agent, root: bool) -> list[Made]:
        calls: list[Made] = []
        last = -1
        for number, step in enumerate(agent.steps):
            assert step.blocks
            blocks, before, lengths = (
                step.blocks,
                agent.steps[max(0, number - 1)],
                (step.prompt_tokens, step.output_tokens),
            )
            if (at_s := (blocks.at_s - self.from_s) / self.speed) >= 0 and blocks.at_s >= self.to_s:
                break
            if sum(lengths) > self.limit:
                self.counts["too_long"] += at_s >= 0
                if self.too_long == "skip":
                    continue
                if self.too_long == "cut":
                    unshared = 1 - blocks.shared_tokens / max(1, step.prompt_tokens) if blocks.ends else not number
                    grown = max(1, step.prompt_tokens - before.prompt_tokens, round(unshared * self.limit))
                    lengths, blocks = _cut(step, blocks, grown, int(self.limit))
            end_s = max(0.0, at_s + (blocks.duration_s or 0.0) / self.speed)
            follows = last == number - 1 and calls and calls[-1].blocks.at_s >= 0
            think_s, spoke = step.wait_s / self.speed if follows else math.inf, step.turn != agent.steps[last].turn
            made = Made(max(0.0, at_s), end_s, *lengths, blocks._replace(at_s=at_s), spoke, think_s)
            calls[0 if at_s < 0 else len(calls) :], last = [made], number
        return calls if root or (calls and calls[-1].blocks.at_s >= 0) else []

    def _session(self, session: Session) -> Session | None:
        kept = [calls for agent in session.agents if (calls := self._calls(agent, agent.parent is None))]
        if not any(calls[-1].blocks.at_s >= 0 for calls in kept):
            return None
        root, *children = (
            Thread([made._replace(blocks=self._reshared(made.blocks)) for made in calls], calls[0].start_s)
            for calls in kept
        )
        root.children = children
        self.counts["calls"] += sum(made.blocks.at_s >= 0 for calls in kept for made in calls)
        return replace(session, agents=agents(root))

    def of(self, workload: Workload, most: int | None = None) -> Workload:
        sessions: Iterable[Session] = islice(filter(None, map(self._session, workload.recorded)), most)
        if isinstance(workload.trace, CoarseTrace) and not workload.trace.shows_think_time:
            sessions = map(without_pauses, sessions)
        return replace(workload, recorded=tuple(sorted(sessions, key=lambda session: session.start_s)))
