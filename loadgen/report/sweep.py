"""A sweep in words, in the terminal, and as files."""

from pathlib import Path
from typing import Any

import pandas as pd

from loadgen.errors import BadInput
from loadgen.report import charts, page, sheets, terminal, words
from loadgen.report.tables import Table
from loadgen.report.words import number, plain, seconds, share
from loadgen.store import folder

PAGE = "sweep.html"
Sweep = dict[str, Any]
_LIMITS = {
    "kv_cache": "The KV cache",
    "prefill": "Prefill",
    "decode_bandwidth": "Decode bandwidth",
    "gateway": "The gateway",
}
_PANELS = {
    "ttft_p95_s": ("TTFT p95", {"tickformat": "~s", "ticksuffix": "s"}),
    "tpot_p95_s": ("TPOT p95", {"tickformat": "~s", "ticksuffix": "s"}),
    "hit_rate": ("Hit rate", {"tickformat": ".0%"}),
    "output_tokens_per_s": ("Output tokens/s", {}),
    "goodput_calls_per_s": ("Goodput, calls/s", {}),
    "joules_per_output_token": ("Joules per output token", {}),
}
_EFFECTS = {
    "gain": "is a gain",
    "loss": "is a loss",
    "no_clear_difference": "makes no clear difference",
    None: "has an effect that these levels do not show",
}
_MARKS = {"met": "circle", "missed": "x"}


def _unit(sweep: Sweep) -> str:
    return "users" if sweep["unit"] == "users" else "sessions/s"


def _range(ends: dict[str, float | None]) -> str:
    low, high = (value and number(value) for value in ends.values())
    return f"{low} to {high}" if low and high else f"at least {low}" if low else f"under {high}" if high else "unknown"


def title(sweep: Sweep) -> str:
    bound = ", an upper bound" * sweep["upper_bound"]
    return plain(
        f"{'SIMULATED: ' * sweep['simulated']}capacity for {sweep['workload']}: {_range(sweep['capacity'])} "
        f"{_unit(sweep)}{bound}"
    )


def _arm_sentences(arm: dict[str, Any], sweep: Sweep) -> list[str]:
    (low, high), sentences = arm["capacity"].values(), []
    if low:
        per_gpu = (
            f", or {_range(arm['people_per_gpu'])} for each of {sweep['gpus']} GPUs"
            if sweep["gpus"]
            else " (--gpus gives it per GPU)"
        )
        estimated = "" if arm["people"] == arm["capacity"] else "an estimated "
        repeat = "A repeat confirmed it." if arm["confirmed"] else "It was not confirmed by a repeat."
        sentences.append(
            f"The fleet carries {estimated}{_range(arm['people'])} people at their real duty cycle{per_gpu}. {repeat}"
        )
    if high == 1 and sweep["unit"] == "users":
        sentences.append(
            f"Even one user misses {arm['missed'].rstrip('.')}. No load meets it: loosen the SLO, or use a faster "
            "fleet."
        )
    elif high:
        ran_out = f"{_LIMITS[arm['limit']]} ran out first" if arm["limit"] else "What ran out is not known"
        sentences.append(
            f"At {number(high)} {_unit(sweep)} it missed: {arm['missed'].rstrip('.')}. {ran_out}: {arm['evidence']}."
        )
    else:
        sentences.append("No level missed the SLOs, so the limit was not found.")
    return sentences + [
        f"{number(each['load'])} {_unit(sweep)} gave no evidence: {each['why'].rstrip('.')}."
        for each in arm["unsettled"]
    ]


def sentences(sweep: Sweep) -> list[str]:
    lines = [f"The sweep stopped: {sweep['stopped'].rstrip('.')}. Add --resume to go on."] if sweep["stopped"] else []
    if varied := sweep["affinity"]:
        ratio = (
            f": {varied['low']:.2f} to {varied['high']:.2f} times the capacity"
            if varied["low"] and varied["high"]
            else ""
        )
        effect = _EFFECTS[varied["verdict"]]
        lines.append(f"Affinity {effect}{ratio}.")
        lines += [f"With affinity {arm}: {' '.join(_arm_sentences(varied[arm], sweep))}" for arm in ("on", "off")]
    else:
        lines += _arm_sentences(sweep, sweep)
    return [plain(line) for line in lines + [f"This is an upper bound: {why}." for why in sweep["upper_bound_reasons"]]]


def levels(sweep: Sweep) -> Table:
    rows = [
        [
            number(level["load"]) + f", affinity {level['arm']}" * bool(sweep["affinity"]),
            level["verdict"].replace("_", " ") + ", so run longer" * level["lengthened"],
            f"{level['calls']:,}",
            seconds(level["ttft_p95_s"]),
            number(level["interactivity_p10"]),
            share(level["hit_rate"]),
            number(level["output_tokens_per_s"]),
            number(level["joules_per_output_token"]),
        ]
        for level in sorted(sweep["levels"], key=lambda level: (level["arm"] == "off", level["load"]))
    ]
    return Table(
        (
            _unit(sweep).capitalize(),
            "SLOs",
            "Calls",
            "TTFT p95",
            "Tokens/s p10",
            "Hit rate",
            "Output tokens/s",
            "J/token",
        ),
        rows,
    )


def show(sweep: Sweep) -> None:
    out, content = terminal.console(), levels(sweep)
    out.print(title(sweep), style="bold", soft_wrap=True)
    for sentence in sentences(sweep):
        out.print(sentence, soft_wrap=True)
    out.print()
    out.print(terminal.table(content.columns[1:], content.rows, content.columns[0]))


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
        _chart(sweep, "load", name, {"xaxis": _axis(_unit(sweep)), "yaxis": _axis(text, **form)})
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
    try:
        path.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            folder.replace_file(path / name, content)
    except OSError as error:
        raise BadInput(f"Cannot write the sweep in {words.plain(path)}: {error.strerror}.") from error
