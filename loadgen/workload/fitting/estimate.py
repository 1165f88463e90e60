"""A first profile, read straight off a trace's sessions. It holds numbers alone."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from loadgen.workload.session import Agent, Session
from loadgen.workload.shape import Counts, StandIn, percentiles

_POINTS = (5, 10, 25, 50, 75, 90, 95, 99)
_COMPACTED = 0.6  # of the prompt before


def rounded(value: float) -> float:
    """Three digits are enough, and give away no one call."""
    value = float(f"{value:.3g}")
    return int(value) if value >= 100 or value.is_integer() else value


def distribution(counts: Counts, least: float = 1.0, most: float = 1e7) -> float | dict[str, float]:
    if not counts:
        return rounded(least)
    points = (*_POINTS, 99.8) if counts.total() >= 1000 else _POINTS
    values = [rounded(min(most, max(least, value))) for value in percentiles(counts, (0, *points, 100))]
    if values[0] == values[-1]:
        return values[0]
    return dict(zip(("min", *(f"p{p}" for p in points), "max"), values, strict=True))


def _seconds(counts: Counts) -> float | dict[str, float]:
    return distribution(counts, 0.001, 7 * 86400)


class Observed:
    """The distributions of a trace."""

    def __init__(self, sessions: Sequence[Session]) -> None:
        self.of: dict[str, Counts] = defaultdict(Counter)
        self.sessions, self.heads = len(sessions), list[int]()
        for session in sessions:
            main, *subagents = session.agents
            self._add_agent(main, "")
            self.of["calls"][len(main.steps)] += 1
            self.of["calls_per_turn"].update(Counter(step.turn for step in main.steps).values())
            if first := main.steps[0].blocks:
                self.heads.append(
                    first.shared_tokens if first.ends and not first.inferred else first.cached_tokens or 0
                )
            for subagent in subagents:
                self._add_agent(subagent, "sub ")
                self.of["sub calls"][len(subagent.steps)] += 1
            self.of["subagents"].update([len(subagents)] if subagents else [])
            self.of["burst"].update(Counter(subagent.after for subagent in subagents).values())

    def _add_agent(self, agent: Agent, prefix: str) -> None:
        of = self.of
        of[f"{prefix}opening"][agent.steps[0].prompt_tokens] += 1
        of["prompt"].update(step.prompt_tokens for step in agent.steps if step.output_tokens or len(agent.steps) > 1)
        for step in agent.steps:
            if step.output_tokens or len(agent.steps) > 1:
                of["stand-in" if isinstance(step.output_tokens, StandIn) else "output"][step.output_tokens] += 1
        for before, step in pairwise(agent.steps):
            kind = "tool" if step.turn == before.turn else "user"
            of[f"{kind} wait"].update([] if step.joins else [round(step.wait_s, 3)])
            if step.prompt_tokens < _COMPACTED * before.prompt_tokens:
                of["compacted"][step.prompt_tokens] += 1
            elif step.prompt_tokens >= before.prompt_tokens:
                of[f"{kind} tokens"][max(1, step.prompt_tokens - before.prompt_tokens - before.output_tokens)] += 1

    def outputs(self) -> Counts:
        """A profile must have lengths, so stand-ins serve where no count at all is known."""
        return self.of["output"] or self.of["stand-in"]

    def head_tokens(self) -> int:
        """What sessions have in common: what the median one found cached at its first call."""
        shared = statistics.median(self.heads) if self.heads else 0
        return int(min(shared, 0.9 * percentiles(self.of["opening"], [10])[0]))


def single_calls(observed: Observed, hit_rate: float | None) -> dict[str, Any]:
    """With no sessions, all that a profile can share is one prefix."""
    prompts = observed.of["prompt"]
    mean = sum(value * count for value, count in prompts.items()) / max(1, prompts.total())
    shared = int(min((hit_rate or 0) * mean, percentiles(prompts, [50])[0] - 1)) if prompts else 0
    lengths = {"prompt_tokens": distribution(prompts), "output_tokens": distribution(observed.outputs())}
    return lengths | {"shared_prefix_tokens": int(rounded(0.995 * max(0, shared))), "think_time": 0}


def _less(counts: Counts, tokens: int) -> Counts:
    less: Counts = Counter()
    for value, count in counts.items():
        less[max(1, value - tokens)] += count
    return less


def _subagents(observed: Observed, head: int) -> dict[str, Any] | None:
    if not (of := observed.of)["subagents"]:
        return None
    system = int(min(head, 0.9 * percentiles(of["sub opening"], [10])[0]))
    return {
        "session_share": rounded(of["subagents"].total() / observed.sessions),
        **{
            name: distribution(of[own], most=10_000)
            for name, own in (("count", "subagents"), ("burst", "burst"), ("calls", "sub calls"))
        },
        "system_tokens": int(rounded(system)),
        "task_tokens": distribution(_less(of["sub opening"], system)),
        "result_tokens": rounded(percentiles(of["tool tokens"] or Counter([500]), [50])[0]),
    }


def agents(observed: Observed) -> dict[str, Any]:
    """A trace does not tell tools from system text, so the whole shared prefix is system text."""
    of, head = observed.of, observed.head_tokens()
    user = int(percentiles(of["user tokens"], [50])[0]) if of["user tokens"] else 1
    window = max(512, 1.15 * head / 0.85 / 0.9, max(of["prompt"]) / 0.85)
    kept = percentiles(of["compacted"], [50])[0] - head if of["compacted"] else 0.1 * window
    return {
        "context_window": int(rounded(min(window, 1e7))),
        "system_tokens": int(rounded(head)),
        "tools": {"count": 0},
        "opening_tokens": distribution(_less(of["opening"], head + user)),
        "calls": distribution(of["calls"], most=10_000),
        "calls_per_turn": distribution(of["calls_per_turn"], most=10_000),
        "user_tokens": distribution(of["user tokens"] or of["tool tokens"]),
        "output_tokens": distribution(observed.outputs()),
        "tool_result_tokens": distribution(of["tool tokens"] or of["user tokens"]),
        "tool_time": _seconds(of["tool wait"]),
        "think_time": _seconds(of["user wait"] or of["tool wait"]),
        "edit_share": 0,
        "compaction": {"at": 0.85, "keep": rounded(min(0.6, max(0.01, kept / window)))},
        "subagents": _subagents(observed, head),
    }
