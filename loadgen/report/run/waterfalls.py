"""Charts of single sessions: a row for each agent, and a bar for each pause, wait and reply."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from loadgen.protocols.outcome import Outcome
from loadgen.report import charts
from loadgen.report.charts import Chart, Plotly
from loadgen.report.run.timelines import DECODE_COLOUR, PREFILL_COLOUR
from loadgen.store.call import WaitKind
from loadgen.workload.session import MAIN

MAX_CALLS = 150  # of one session


@dataclass(frozen=True)
class Waterfall:
    caption: str
    chart: Chart


@dataclass(frozen=True)
class _Bars:
    """The bars of one colour. Each series has a value for every call of the session."""

    name: str
    colour: str
    shown: pd.Series  # whether the call has such a bar
    start_s: pd.Series
    length_s: pd.Series


def _hover_text(call: Any) -> str:
    """`call` is a row of the table of calls."""
    counts = {"in": call.prompt_tokens, "cached": call.cached_tokens, "out": call.output_tokens}
    tokens = ", ".join(f"{count:,.0f} {name}" for name, count in counts.items() if np.isfinite(count))
    detail = call.replica if call.outcome == Outcome.OK else call.outcome
    return f"call {call.call:.0f}: {tokens}<br>{charts.label(detail or '')}"


def _all_bars(calls: pd.DataFrame) -> list[_Bars]:
    start_s = calls["start_s"] - calls["start_s"].min()
    succeeded = calls["outcome"] == Outcome.OK
    waited_s = calls["ttft_s"].fillna(calls["duration_s"])
    pause_s = pd.Series(np.minimum(calls["wait_s"], start_s))
    return [
        _Bars("tools", "#b7a26b", calls["wait_kind"] == WaitKind.TOOL, start_s - pause_s, pause_s),
        _Bars("think", "#d5dae1", calls["wait_kind"] == WaitKind.THINK, start_s - pause_s, pause_s),
        _Bars("to first token", PREFILL_COLOUR, succeeded, start_s, waited_s),
        _Bars("decode", DECODE_COLOUR, succeeded, start_s + waited_s, calls["duration_s"] - waited_s),
        _Bars("failed or cut off", "#742a2a", ~succeeded, start_s, calls["duration_s"]),
    ]


def _trace(bars: _Bars, agents: pd.Series, hover_texts: pd.Series) -> Plotly:
    return {
        "type": "bar",
        "orientation": "h",
        "name": bars.name,
        "marker": {"color": bars.colour},
        "hoverinfo": "text+name",
        "y": [charts.label(agent) for agent in agents[bars.shown]],
        "base": charts.points(bars.start_s[bars.shown]),
        "x": charts.points(bars.length_s[bars.shown]),
        "hovertext": list(hover_texts[bars.shown]),
    }


def _session_chart(calls: pd.DataFrame) -> Chart:
    calls = calls.head(MAX_CALLS)
    hover_texts = pd.Series([_hover_text(call) for call in calls.itertuples()], calls.index)
    agents = [charts.label(name) for name in dict.fromkeys([MAIN, *calls["agent"]])]
    return charts.chart(
        [_trace(bars, calls["agent"], hover_texts) for bars in _all_bars(calls) if bars.shown.any()],
        height=90 + 26 * len(agents),
        barmode="overlay",
        showlegend=True,
        xaxis={"ticksuffix": " s"},
        yaxis={"autorange": "reversed", "categoryarray": agents},
    )


def _chosen_sessions(calls: pd.DataFrame, turns: pd.DataFrame) -> dict[Hashable, str]:
    """Each with what it was chosen for."""
    chosen: dict[Hashable, str] = {}
    subagents = calls[calls["agent"] != MAIN].drop_duplicates()["session"].value_counts()
    if len(subagents):
        chosen[subagents.idxmax()] = "the most subagents"
    if len(turns):
        chosen.setdefault(turns["session"].iloc[turns["latency_s"].argmax()], "the slowest turn")
    call_counts = calls.groupby("session", sort=False).size().sort_values(kind="stable")
    chosen.setdefault(call_counts.index[len(call_counts) // 2], "the median number of calls")
    return chosen


def waterfalls(calls: pd.DataFrame, turns: pd.DataFrame) -> list[Waterfall]:
    """Of the session with the most subagents, the one with the slowest turn, and a typical one."""
    measured = calls["measured"]
    if not measured.any():
        return []
    return [
        Waterfall(f"Session {session}, with {why}", _session_chart(calls[measured & (calls["session"] == session)]))
        for session, why in _chosen_sessions(calls.loc[measured, ["session", "agent"]], turns).items()
    ]
