"""What a workload would send, worked out without a server."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from loadgen.workload.session import Head, Session
from loadgen.workload.sharing import Ledger, new_tokens


def _spread(values: Sequence[float]) -> dict[str, float | None]:
    if not values:
        return dict.fromkeys(("total", "mean", "p50", "p90", "p95", "p99", "max"))
    cuts = statistics.quantiles(values, n=100, method="inclusive") if len(values) > 1 else [values[0]] * 99
    percentiles = {f"p{p}": cuts[p - 1] for p in (50, 90, 95, 99)}
    return {"total": sum(values), "mean": sum(values) / len(values), **percentiles, "max": max(values)}


@dataclass
class _Tally:
    series: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    counts: Counter[str] = field(default_factory=Counter)
    rewrites: Counter[str] = field(default_factory=Counter)
    heads: set[Head] = field(default_factory=set)

    def add(self, session: Session) -> None:
        main, series = session.agents[0], self.series
        turns = Counter(step.turn for step in session.steps)
        series["calls_per_session"].append(turns.total())
        series["turns_per_session"].append(len(turns))
        series["calls_per_turn"] += turns.values()
        if len(session.agents) > 1:
            series["subagents_where_present"].append(len(session.agents) - 1)
        for previous, step in zip(main.steps, main.steps[1:], strict=False):
            series["tool_time_s" if step.turn == previous.turn else "think_time_s"].append(step.wait_s)
        self._add_calls(session)

    def _add_calls(self, session: Session) -> None:
        ledger = Ledger()
        calls = [(agent, call, step) for agent in session.agents for call, step in enumerate(agent.steps)]
        for agent, call, step in sorted(calls, key=lambda item: item[2].blocks.at_s if item[2].blocks else 0):
            shared = ledger.send(agent, call)
            ledger.answered(agent, call, step.prompt_tokens, step.output_tokens * agent.live_replies)
            head = step.head.tokens if step.head in self.heads else 0
            self.heads.add(step.head)
            self.counts["reusable"] += max(head, shared.tokens + shared.reply_tokens)
            self.series["prompt_tokens"].append(step.prompt_tokens)
            self.series["output_tokens"].append(step.output_tokens)
            if call:
                self.series["new_tokens"].append(new_tokens(agent, call))
            if shared.rewrite:
                self.rewrites[shared.rewrite] += 1

    def figures(self) -> dict[str, Any]:
        series = self.series
        sessions, calls = len(series["calls_per_session"]), len(series["prompt_tokens"])
        names = (
            "prompt_tokens output_tokens new_tokens calls_per_session turns_per_session calls_per_turn "
            "subagents_where_present think_time_s tool_time_s"
        )
        return {
            "sessions": sessions,
            "calls": calls,
            **{name: _spread(series[name]) for name in names.split()},
            "ideal_hit_rate": self.counts["reusable"] / sum(series["prompt_tokens"]),
            "agent_initiated_share": 1 - sum(series["turns_per_session"]) / calls,
            "subagent_session_share": len(series["subagents_where_present"]) / sessions,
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
