"""What a workload would send, worked out without a server."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from loadgen.workload.session import Agent, Head, Session
from loadgen.workload.sharing import Ledger, Shared, new_tokens
from loadgen.workload.workload import Trace, Workload

Counts = Counter[float]  # how often each value came, which takes little room however long the trace
_OF_SESSIONS = ("sessions", "calls_per_session", "turns_per_session", "calls_per_turn", "agent_initiated_share")
_OF_TURNS = ("turns_per_session", "calls_per_turn", "agent_initiated_share")


class StandIn(int):
    """The output length of a recorded call whose count is unknown. The call is sent with it, and no figure uses it."""

    __slots__ = ()


@dataclass(frozen=True, kw_only=True)
class CoarseTrace(Trace):
    """A trace whose times are too coarse to show how long its tools took."""

    cause: str
    shows_think_time: bool  # if not, it shows no pause at all, and its sessions have none
    shows_turns: bool

    def missing(self) -> dict[str, str]:
        """The figures that it cannot give, each with the reason."""
        names = ["tool_time_s"]
        if not self.shows_think_time:
            names.append("think_time_s")
        if not self.shows_turns:
            names += _OF_TURNS
        return dict.fromkeys(names, f"the trace's {self.cause}")


def percentiles(counts: Counts, wanted: Iterable[float]) -> list[float]:
    values = sorted(counts)
    below = list(accumulate(counts[value] for value in values))

    def at(place: float) -> float:
        low, high = (values[bisect.bisect(below, min(rank, below[-1] - 1))] for rank in (int(place), int(place) + 1))
        return low + (high - low) * (place % 1)

    return [at(p / 100 * (below[-1] - 1)) for p in wanted]


def summed(counts: Counts) -> float:
    return sum(value * count for value, count in counts.items())


def _spread(counts: Counts) -> dict[str, float | None]:
    if not counts:
        return dict.fromkeys(("total", "mean", "p50", "p90", "p95", "p99", "max"))
    cuts = dict(zip(("p50", "p90", "p95", "p99"), percentiles(counts, (50, 90, 95, 99)), strict=True))
    return {"total": summed(counts), "mean": summed(counts) / counts.total(), **cuts, "max": max(counts)}


def sharing(session: Session) -> Iterator[tuple[Agent, int, Shared]]:
    """Each call, with what it has in common with those before it."""
    ledger, calls = Ledger(), [(agent, call, step) for agent in session.agents for call, step in enumerate(agent.steps)]
    for agent, call, step in sorted(calls, key=lambda item: item[2].blocks.at_s if item[2].blocks else 0):
        yield agent, call, ledger.send(agent, call)
        ledger.answered(agent, call, step.prompt_tokens, step.output_tokens * agent.live_replies)


@dataclass
class _Tally:
    series: dict[str, Counts] = field(default_factory=lambda: defaultdict(Counter))
    counts: Counter[str] = field(default_factory=Counter)
    rewrites: Counter[str] = field(default_factory=Counter)
    heads: set[Head] = field(default_factory=set)

    def add(self, session: Session) -> None:
        main, series = session.agents[0], self.series
        turns = Counter(step.turn for step in session.steps)
        series["calls_per_session"][turns.total()] += 1
        series["turns_per_session"][len(turns)] += 1
        series["calls_per_turn"].update(turns.values())
        if len(session.agents) > 1:
            series["subagents_where_present"][len(session.agents) - 1] += 1
        for previous, step in zip(main.steps, main.steps[1:], strict=False):
            series["tool_time_s" if step.turn == previous.turn else "think_time_s"][round(step.wait_s, 3)] += 1
        for agent, call, shared in sharing(session):
            self._add_call(agent, call, shared)

    def _add_call(self, agent: Agent, call: int, shared: Shared) -> None:
        step, counts = agent.steps[call], self.counts
        head = step.head.tokens if step.head in self.heads else 0
        self.heads.add(step.head)
        counts["reusable"] += max(head, shared.tokens + shared.reply_tokens)
        self.series["prompt_tokens"][step.prompt_tokens] += 1
        if isinstance(step.output_tokens, StandIn):
            counts["unknown_output"] += 1
        else:
            self.series["output_tokens"][step.output_tokens] += 1
        if call:
            self.series["new_tokens"][new_tokens(agent, call)] += 1
        if shared.rewrite:
            self.rewrites[shared.rewrite] += 1
        if step.blocks and step.blocks.cached_tokens is not None:
            counts.update(cached=step.blocks.cached_tokens, reported=step.prompt_tokens)

    def figures(self) -> dict[str, Any]:
        series, counts = self.series, self.counts
        sessions, calls = series["calls_per_session"].total(), series["prompt_tokens"].total()
        names = (
            "prompt_tokens output_tokens new_tokens calls_per_session turns_per_session calls_per_turn "
            "subagents_where_present think_time_s tool_time_s"
        )
        return {
            "sessions": sessions,
            "calls": calls,
            **{name: _spread(series[name]) for name in names.split()},
            "ideal_hit_rate": counts["reusable"] / max(1, summed(series["prompt_tokens"])),
            "observed_hit_rate": counts["cached"] / counts["reported"] if counts["reported"] else None,
            "calls_without_output": series["output_tokens"][0],
            "calls_with_unknown_output": counts["unknown_output"],
            "agent_initiated_share": 1 - summed(series["turns_per_session"]) / calls,
            "subagent_session_share": series["subagents_where_present"].total() / sessions,
            "rewrites": dict(self.rewrites),
        }


def shape(sessions: Iterable[Session], by_class: bool = False) -> dict[str, Any]:
    """The figures of `loadgen inspect`. The ideal hit rate is that of one cache that never evicts."""
    whole = _Tally()
    classes: dict[str, _Tally] = defaultdict(_Tally)
    for session in sessions:
        whole.add(session)
        if by_class:
            classes[session.kind].add(session)
    return whole.figures() | {"classes": {name: tally.figures() for name, tally in sorted(classes.items())}}


def inspected(workload: Workload, seed: int, sessions: int) -> dict[str, Any]:
    """The shape of its first sessions. What a trace cannot tell is None, with the reason under `missing`."""
    figures = shape((workload.session(seed, index) for index in range(sessions)), len(workload.classes) > 1)
    missing = {} if figures["observed_hit_rate"] is not None else {"observed_hit_rate": "no cached tokens are recorded"}
    if trace := workload.trace:
        figures |= {"format": trace.format, "sharing": trace.sharing, "estimated_calls": trace.estimated_calls}
        figures["notes"] = list(trace.notes)
        if isinstance(trace, CoarseTrace):
            missing |= trace.missing()
        if figures["calls_with_unknown_output"] == figures["calls"]:
            missing["output_tokens"] = "no call has an output count that can be true"
        if not trace.has_sessions:
            missing |= dict.fromkeys((*_OF_SESSIONS, "subagent_session_share"), "the trace has no session ids")
        if not trace.sharing:
            missing["ideal_hit_rate"] = "the trace has no block ids, and no session to infer sharing within"
    for name in missing:
        figures[name] = dict.fromkeys(figures[name]) if isinstance(figures[name], dict) else None
    return figures | {"skipped": workload.skipped, "missing": missing}
