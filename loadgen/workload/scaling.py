"""Fitting a plan to one server: its context window, its tokenizer and its chat template."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

from loadgen.workload.profile import MIN_TOOL_TOKENS
from loadgen.workload.session import Agent, Head, Session, Step
from loadgen.workload.text import TAG_WORDS

USABLE = 0.98  # of the window: our counts are estimates until the server has made its own
SCALED_PEAK = 0.94  # of the window: leaves room for messages that cannot shrink below their template


@dataclass(frozen=True)
class Template:
    """What the server counts beyond our words, as the probe measured it."""

    tokens_per_word: dict[str, float] = field(default_factory=dict)  # by corpus; "" is the common words
    base_tokens: int = 0  # a system message, a user message and the opening of the reply
    user_tokens: int = 0  # a further reply and user message
    tool_tokens: int = 0  # a further reply with a tool call, and its result
    extra_tool_tokens: int = 0  # each further call and result in the same batch
    parallel_tools: bool = True  # whether it takes such batches at all
    catalogue_tokens: int = 0  # the text around the tool definitions
    catalogue_ratio: float = 1.0  # the server's count of definitions over our estimate

    @property
    def opening_tokens(self) -> int:
        """What even an empty head takes: the template's frame and the salt."""
        return self.base_tokens + TAG_WORDS

    def overhead(self, step: Step, message: int) -> int:
        """The template's share of one of a step's inputs."""
        if not step.reply_tokens:
            return 0 if step.head.system_tokens else self.opening_tokens
        if step.role == "user":
            return self.user_tokens
        return self.extra_tool_tokens if message else self.tool_tokens


@dataclass(frozen=True)
class PromptScaling:
    scale: float = 1.0
    window: int | None = None
    template: Template = field(default_factory=Template)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(data["scale"], data["window"], Template(**data["template"]))

    @property
    def limit(self) -> float:
        return self.window * USABLE if self.window else math.inf

    def scaled(self, tokens: int) -> int:
        return max(1, round(tokens * self.scale)) if tokens else 0


def scale_for(sessions: list[Session], window: int | None) -> float:
    """The one factor that brings the longest call within the window."""
    peak = max(step.prompt_tokens + step.output_tokens for session in sessions for step in session.steps)
    return 1.0 if not window or peak <= window * USABLE else float(f"{window * SCALED_PEAK / peak:.3g}")


@lru_cache(maxsize=256)
def _head(head: Head, scale: float, opening_tokens: int, around: int, ratio: float) -> Head:
    if catalogue := head.catalogue:
        if catalogue.own:
            tokens = round(catalogue.tokens * ratio * scale) + around
        else:
            smallest = MIN_TOOL_TOKENS * ratio
            tokens = max(round(catalogue.tokens * scale), around + round(smallest))
            fitting = int((tokens - around) / smallest)
            catalogue = catalogue._replace(size=max(1, min(round(catalogue.size * scale), fitting)))
        catalogue = catalogue._replace(tokens=tokens)
    system = max(round(head.system_tokens * scale), opening_tokens) if head.system_tokens else 0
    return head._replace(system_tokens=system, catalogue=catalogue)


def _traced(step: Step, fit: PromptScaling) -> Step:
    assert step.blocks
    return step._replace(
        prompt_tokens=max(fit.scaled(step.prompt_tokens), fit.template.opening_tokens + 1),
        output_tokens=max(1, fit.scaled(step.output_tokens)),
        blocks=step.blocks._replace(tokens_each=step.blocks.tokens_each * fit.scale),
    )


def _grown(agent: Agent, fit: PromptScaling) -> list[Step]:
    """Scale a history. A message cannot be shorter than its template, so later ones pay back what it went over."""
    steps, history, owed, template = [], 0, 0, fit.template
    for step in agent.steps:
        head = _head(step.head, fit.scale, template.opening_tokens, template.catalogue_tokens, template.catalogue_ratio)
        retrieved, reply = fit.scaled(step.retrieved_tokens), fit.scaled(step.reply_tokens)
        output = int(min(fit.scaled(step.output_tokens), fit.limit // 2 if fit.window else math.inf))
        history, owed = (history, owed) if reply else (0, 0)
        inputs = []
        for message, tokens in enumerate(
            map(fit.scaled, step.inputs if template.parallel_tools else [sum(step.inputs)])
        ):
            inputs.append(max(tokens - owed, template.overhead(step, message) + 1))
            owed += inputs[-1] - tokens
        room = fit.limit - head.tokens - retrieved - output
        if history + reply + sum(inputs) > room:  # rare: a call longer than any that the scale was chosen for
            retrieved = min(retrieved, int(fit.limit) // 4)
            room = fit.limit - head.tokens - retrieved - output
            inputs = [max(template.opening_tokens + 1, int(room / 2 if reply else min(room, sum(inputs))))]
            step, history, reply = step._replace(role="user", reset="window"), 0, 0
        history += reply + sum(inputs)
        prompt = head.tokens + retrieved + history
        sizes = {"inputs": tuple(inputs), "reply_tokens": reply, "retrieved_tokens": retrieved}
        steps.append(step._replace(head=head, prompt_tokens=prompt, output_tokens=output, **sizes))  # type: ignore[arg-type]
    return steps


def _as_history(agent: Agent) -> Agent:
    """Where a trace gave only lengths, nothing fixes the next prompt, so the model's replies can go back into it."""
    steps, before = [], None
    for step in agent.steps:
        grown = step.prompt_tokens - before.prompt_tokens if before else 0
        if not step.blocks or not step.blocks.inferred or (grown < 2 and step.blocks.shared_tokens):
            return agent
        reply = min(max(1, before.output_tokens), grown - 1) if before and step.blocks.shared_tokens else 0
        inputs = (grown - reply if reply else max(1, step.prompt_tokens),)
        plain = step._replace(blocks=None, inputs=inputs, reply_tokens=reply, output_tokens=max(1, step.output_tokens))
        steps.append(plain._replace(reset="compaction") if before and not reply else plain)
        before = step
    return replace(agent, steps=tuple(steps), live_replies=True)


def fitted(session: Session, fit: PromptScaling) -> Session:
    """The session as it will be sent: every length scaled by one factor, and the same calls."""
    agents = (
        replace(
            agent, steps=tuple([_traced(s, fit) for s in agent.steps] if agent.steps[0].blocks else _grown(agent, fit))
        )
        for agent in map(_as_history, session.agents)
    )
    return replace(session, agents=tuple(agents))
