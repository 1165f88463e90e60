"""A sweep's files: JSON, CSV and HTML."""

from pathlib import Path
from typing import Any

import pandas as pd

from loadgen.analysis.capacity.answer import SweepAnswer
from loadgen.report import charts, sheets
from loadgen.report.run import page
from loadgen.report.sweep.text import Sweep, levels, sentences, title, unit
from loadgen.report.words import number
from loadgen.store import folder
from loadgen.store.records import to_json

PAGE = "sweep.html"
_PANELS = {
    "ttft_p50_s": ("TTFT p50", {"tickformat": "~s", "ticksuffix": "s"}),
    "ttft_p95_s": ("TTFT p95", {"tickformat": "~s", "ticksuffix": "s"}),
    "tpot_p95_s": ("TPOT p95", {"tickformat": "~s", "ticksuffix": "s"}),
    "hit_rate": ("Hit rate", {"tickformat": ".0%"}),
    "output_tokens_per_s": ("Output tokens/s", {}),
    "goodput_calls_per_s": ("Goodput, calls/s", {}),
    "joules_per_output_token": ("Joules per output token", {}),
}
_MARKS = {"met": "circle", "missed": "x"}


def _chart(sweep: Sweep, x: str, y: str, axes: dict[str, Any]) -> charts.Figure | None:
    traces, cliffs = [], []
    for colour, (name, arm) in zip(charts.COLOURS, _arms(sweep).items(), strict=False):
        shown = [
            each
            for each in sweep["levels"]
            if name in ("", each["arm"]) and not each["lengthened"] and None not in (each[x], each[y])
        ]
        shown.sort(key=lambda level: level["load"])
        marker = {"size": 9, "symbol": [_MARKS.get(each["verdict"], "circle-open") for each in shown]}
        line = {
            "x": [each[x] for each in shown],
            "y": [each[y] for each in shown],
            "text": [number(each["load"]) for each in shown],
        }
        style = {
            "mode": "lines+markers" + "+text" * (x != "load"),
            "textposition": "top right",
            "line": {"color": colour},
        }
        traces += [line | style | {"marker": marker, "name": f"affinity {name}", "cliponaxis": False}] if shown else []
        if x == "load" and all(ends := list(arm["capacity"].values())):
            band = {"type": "rect", "x0": ends[0], "x1": ends[1], "yref": "paper", "y0": 0, "y1": 1}
            cliffs.append(band | {"fillcolor": colour, "opacity": 0.2, "line": {"width": 1, "color": colour}})
    layout = charts.layout(240 if x == "load" else 340, shapes=cliffs, showlegend=len(traces) > 1, **axes)
    return {"data": traces, "layout": layout} if traces else None


def _arms(sweep: Sweep) -> dict[str, Any]:
    return {arm: sweep["affinity"][arm] for arm in ("on", "off")} if sweep["affinity"] else {"": sweep}


def _axis(text: str, **more: Any) -> dict[str, Any]:
    return {"title": {"text": text}, "rangemode": "tozero", "automargin": True} | more


def write(path: Path, sweep: Sweep) -> None:
    panels = [
        _chart(sweep, "load", name, {"xaxis": _axis(unit(sweep)), "yaxis": _axis(text, **form)})
        for name, (text, form) in _PANELS.items()
    ]
    axes = {"xaxis": _axis("Tokens/s for the median call"), "yaxis": _axis("Output tokens/s of the fleet")}
    values = {
        "frontier": _chart(sweep, "interactivity_p50", "output_tokens_per_s", axes),
        "panels": list(filter(None, panels)),
    }
    text = {
        "title": title(sweep),
        "simulated": sweep["simulated"],
        "sentences": sentences(sweep),
        "levels": levels(sweep),
    }
    contents = {
        "sweep.json": folder.pretty(sweep),
        "sweep.csv": sheets.table(
            pd.DataFrame(sweep["levels"]).assign(upper_bound=sweep["upper_bound"]), sweep["simulated"]
        ),
        PAGE: page.render("sweep.html", sweep=sweep, **values, **text).encode(),
    }
    folder.write_files(path, contents, "sweep")


def write_sweep(path: Path, sweep: SweepAnswer) -> None:
    write(path, to_json(sweep))
