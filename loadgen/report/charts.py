"""Plotly figures, as plain data. Each holds a bounded number of points, however long the run."""

import html
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.stats.figures import MIN_BEYOND
from loadgen.protocols.outcome import OK
from loadgen.report.words import plain
from loadgen.workload.session import MAIN

Figure = dict[str, Any]
PHASE_COLOURS = {"prefill": "#d9622b", "decode": "#2b6cb0", "idle": "#d5dae1"}
COLOURS = ["#2b6cb0", "#d9622b", "#2f855a", "#805ad5", "#b7791f", "#319795", "#b83280", "#718096"]
MAX_LINES = len(COLOURS)
MAX_WATERFALL_CALLS = 150
_QUANTILES = np.concatenate([np.linspace(0, 0.98, 99), [0.99, 0.995, 0.999]])
_PANELS = {
    "in_flight": ("Calls in flight", ""),
    "waiting": ("Calls queued in the engine", ""),
    "kv_usage": ("KV memory held by running calls", ".0%"),
    "hit_rate": ("Hit rate", ".0%"),
    "power_w": ("GPU power, W", ""),
}


def label(text: object) -> str:
    """Plotly reads some HTML, and %{...}, in its labels."""
    return html.escape(plain(text)[:60], quote=False).replace("%{", "%&#123;")


def _points(values: Any) -> list[float | None]:
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in np.asarray(values, float)]


def layout(height: int, **more: Any) -> dict[str, Any]:
    return {
        "height": height,
        "margin": {"l": 48, "r": 12, "t": 28, "b": 40},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#3c4654"},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "colorway": COLOURS,
    } | more


def distribution(samples: dict[str, Any], title: str) -> Figure | None:
    """The share of samples within each time, as far into the tail as they support."""
    traces = []
    for name, given in list(samples.items())[:MAX_LINES]:
        values = np.asarray(given, float)
        if len(values := values[values > 0]) >= 2 * MIN_BEYOND:
            shares = _QUANTILES[(1 - _QUANTILES) * len(values) >= MIN_BEYOND - 1e-9]
            traces.append(
                {
                    "name": label(name),
                    "x": _points(np.quantile(values, shares, method="inverted_cdf")),
                    "y": _points(shares),
                    "mode": "lines",
                }
            )
    if not traces:
        return None
    times = np.concatenate([np.array(trace["x"], float) for trace in traces])
    scale = {"type": "log", "dtick": 1} if times.max() > 200 * times.min() else {"rangemode": "tozero", "nticks": 5}
    axes = {
        "xaxis": {"title": {"text": title}, "tickformat": "~s", "ticksuffix": "s", **scale},
        "yaxis": {"tickformat": ".0%", "range": [0, 1.02]},
    }
    return {"data": traces, "layout": layout(250, showlegend=len(traces) > 1, **axes)}


def _lines(groups: dict[str, pd.DataFrame], column: str) -> list[dict[str, Any]]:
    """Each replica's line where all have one, and otherwise the fleet's."""
    replicas = {name: rows for name, rows in groups.items() if name}
    apart = 1 < len(replicas) <= MAX_LINES and all(rows[column].notna().any() for rows in replicas.values())
    return [
        {
            "name": label(name or "fleet"),
            "x": _points(rows["time_s"]),
            "y": _points(rows[column]),
            "mode": "lines",
            "connectgaps": column == "hit_rate",
            "line": {"width": 1.5, "color": COLOURS[place] if apart else "#3c4654"},
        }
        for place, (name, rows) in enumerate(replicas.items() if apart else [("", groups[""])])
        if rows[column].notna().any()
    ]


def _phase_areas(fleet: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"name": phase, "x": _points(fleet["time_s"]), "y": _points(fleet[f"gpu_{phase}_share"])}
        | {"stackgroup": "gpu", "mode": "none", "fillcolor": PHASE_COLOURS[phase]}
        for phase in ("prefill", "decode")
        if fleet[f"gpu_{phase}_share"].notna().any()
    ]


def timelines(table: pd.DataFrame) -> Figure:
    """Panels over one time axis. The warm-up is shaded."""
    groups = {str(name): rows for name, rows in table.groupby("replica", sort=False)}
    panels = [(title, form, _lines(groups, column)) for column, (title, form) in _PANELS.items()]
    panels.append(("GPU prefill (orange) and decode, estimated", ".0%", _phase_areas(groups[""])))
    panels = [panel for panel in panels if panel[2]]
    traces, axes, titles, named = [], {}, [], set()
    for place, (title, form, lines) in enumerate(panels):
        axis, top = f"y{place + 1 if place else ''}", 1 - (place + 0.24) / len(panels)
        axes[f"yaxis{axis[1:]}"] = {
            "domain": [1 - (place + 1) / len(panels), top],
            "tickformat": form,
            "rangemode": "tozero",
            "nticks": 4,
        }
        titles.append(
            {
                "text": title,
                "x": 0,
                "y": top,
                "xref": "paper",
                "yref": "paper",
                "xanchor": "left",
                "yanchor": "bottom",
                "showarrow": False,
            }
        )
        for line in lines:
            listed = len(lines) > 1 and "line" in line and line["name"] not in named
            traces.append(line | {"yaxis": axis, "legendgroup": line["name"], "showlegend": listed})
            named |= {line["name"]} if listed else set()
    warmup = {"type": "rect", "x0": min(0.0, table["time_s"].min()), "x1": 0, "yref": "paper", "y0": 0, "y1": 1}
    shading = warmup | {"fillcolor": "#f1f3f6", "line": {"width": 0}, "layer": "below"}
    time = {
        "title": {"text": "Seconds into the measured window"},
        "anchor": f"y{len(panels)}",
        "zeroline": False,
    }
    more = {"xaxis": time, "annotations": titles, "shapes": [shading], "hovermode": "x"}
    return {"data": traces, "layout": layout(70 + 115 * len(panels), **axes, **more)}


def _hover(call: Any) -> str:
    counts = {"in": call.prompt_tokens, "cached": call.cached_tokens, "out": call.output_tokens}
    tokens = ", ".join(f"{count:,.0f} {name}" for name, count in counts.items() if np.isfinite(count))
    return f"call {call.call:.0f}: {tokens}<br>{label(call.replica or '' if call.outcome == OK else call.outcome)}"


def _waterfall(calls: pd.DataFrame) -> Figure:
    calls = calls.head(MAX_WATERFALL_CALLS)
    start, good = calls["start_s"] - calls["start_s"].min(), calls["outcome"] == OK
    waited = calls["ttft_s"].fillna(calls["duration_s"])
    notes = pd.Series(map(_hover, calls.itertuples()), calls.index)
    pause = np.minimum(calls["wait_s"], start)
    parts = [
        ("tools", "#b7a26b", (calls["wait_kind"] == "tool"), start - pause, pause),
        ("think", PHASE_COLOURS["idle"], (calls["wait_kind"] == "think"), start - pause, pause),
        ("to first token", PHASE_COLOURS["prefill"], good, start, waited),
        ("decode", PHASE_COLOURS["decode"], good, start + waited, calls["duration_s"] - waited),
        ("failed or cut off", "#742a2a", ~good, start, calls["duration_s"]),
    ]
    traces = [
        {"type": "bar", "orientation": "h", "name": name, "marker": {"color": colour}, "hoverinfo": "text+name"}
        | {
            "y": list(map(label, calls["agent"][rows])),
            "base": _points(base[rows]),
            "x": _points(length[rows]),
            "hovertext": list(notes[rows]),
        }
        for name, colour, rows, base, length in parts
        if rows.any()
    ]
    agents = [label(name) for name in dict.fromkeys([MAIN, *calls["agent"]])]
    axes = {"xaxis": {"ticksuffix": " s"}, "yaxis": {"autorange": "reversed", "categoryarray": agents}}
    return {"data": traces, "layout": layout(90 + 26 * len(agents), barmode="overlay", showlegend=True, **axes)}


def waterfalls(calls: pd.DataFrame, turns: pd.DataFrame) -> dict[str, Figure]:
    """By caption: the session with the most subagents, the one with the slowest turn, and a typical one."""
    measured = calls.loc[calls["measured"], ["session", "agent"]]
    if measured.empty:
        return {}
    sessions, chosen = measured.groupby("session", sort=False)["agent"], {}
    if (agents := measured[measured["agent"] != MAIN].drop_duplicates()["session"].value_counts()).size:
        chosen[agents.idxmax()] = "the most subagents"
    if len(turns):
        chosen.setdefault(turns["session"].iloc[turns["latency_s"].argmax()], "the slowest turn")
    sizes = sessions.size().sort_values(kind="stable")
    chosen.setdefault(sizes.index[len(sizes) // 2], "the median number of calls")
    return {
        f"Session {session}, with {why}": _waterfall(calls[calls["measured"] & (calls["session"] == session)])
        for session, why in chosen.items()
    }
