"""A comparison's files: JSON, HTML, Markdown and JUnit XML."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from loadgen.analysis.comparison import result
from loadgen.analysis.comparison.metrics import Pairs, match
from loadgen.report import charts, markdown
from loadgen.report.comparison import text
from loadgen.report.comparison.text import Comparison
from loadgen.report.run import page
from loadgen.store import folder
from loadgen.store.records import to_json

PAGE = "comparison.html"
STATUSES = {"pass": 0, "regression": 1, "inconclusive": 3}
_COLOURS = {"pass": "#2f855a", "regression": "#c53030", "inconclusive": "#b7791f"}
_JUNIT = {"regression": "failure", "inconclusive": "error", "not_measured": "skipped"}


def _markdown(comparison: Comparison) -> str:
    lines = [f"## {markdown.text(text.title(comparison))}", ""]
    lines += [line for sentence in text.answer(comparison) for line in (markdown.text(sentence), "")]
    lines += [line for table in text.all_tables(comparison) for line in markdown.table(table)]
    return "\n".join(lines + markdown.bullets("Notes", text.notes(comparison)))


def _junit(comparison: Comparison) -> bytes:
    """The whole verdict is a test case too, since an obstacle belongs to no metric."""
    cases = [("verdict", comparison["verdict"], " ".join(text.answer(comparison)))]
    cases += [
        (name, m["verdict"], f"{' | '.join(text.metric_row(name, m))} {m['note']}")
        for name, m in comparison["metrics"].items()
        if m["gates"]
    ]
    checks = (comparison["behaviour"] or {}).get("checks", {})
    cases += [(name, check["verdict"], f"base {check['base']}, new {check['new']}") for name, check in checks.items()]
    name, kinds = "loadgen" + ".simulated" * comparison["simulated"], [_JUNIT.get(verdict) for _, verdict, _ in cases]
    counts = {
        plural: str(kinds.count(kind))
        for plural, kind in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {"name": name, "tests": str(len(cases)), **counts})
    for (case, _, message), kind in zip(cases, kinds, strict=True):
        element = ElementTree.SubElement(suite, "testcase", classname=name, name=case)
        if kind:
            ElementTree.SubElement(element, kind, message=message)
        else:
            ElementTree.SubElement(element, "system-out").text = message
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _intervals(comparison: Comparison) -> charts.Figure | None:
    """Each ratio with its interval, and a tick at its tolerance. The two rates are in points, and only in the table."""
    shown = {
        name: m
        for name, m in comparison["metrics"].items()
        if m["gates"] and m["low"] and m["high"] and "difference" not in m
    }
    if not shown:
        return None
    limits = [1 - m["tolerance"] if name == "throughput" else 1 + m["tolerance"] for name, m in shown.items()]
    tick = {"symbol": "line-ns-open", "size": 18, "color": "#1c2430"}
    traces = [{"x": limits, "y": list(map(text.label, shown)), "mode": "markers", "marker": tick, "name": "tolerance"}]
    for name, metric in shown.items():
        colour, ratio = _COLOURS[metric["verdict"]], metric["ratio"]
        bars = {
            "array": [metric["high"] - ratio],
            "arrayminus": [ratio - metric["low"]],
            "color": colour,
            "thickness": 3,
            "width": 0,
        }
        point = {"x": [ratio], "y": [text.label(name)], "mode": "markers", "marker": {"size": 9, "color": colour}}
        traces.append(point | {"error_x": bars, "name": metric["verdict"], "showlegend": False})
    unchanged = {
        "type": "line",
        "x0": 1,
        "x1": 1,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"width": 1, "color": "#718096"},
    }
    axes = {
        "xaxis": {"title": {"text": "New over base"}, "ticksuffix": "x", "zeroline": False},
        "yaxis": {"autorange": "reversed", "automargin": True},
    }
    return {"data": traces, "layout": charts.layout(90 + 30 * len(shown), shapes=[unchanged], showlegend=True, **axes)}


def _distributions(pairs: Pairs) -> list[charts.Figure]:
    figures = []
    for table, names in (("calls", {"ttft": "TTFT", "tpot": "TPOT"}), ("turns", {"turn": "Turn"})) if pairs else ():
        rows = match(pairs, table, common=True)
        for name, title in names.items():
            arms = {"base": rows.base[name], "new": rows.new[name]}
            figures.append(
                charts.distribution({arm: values[np.isfinite(values)] for arm, values in arms.items()}, title)
            )
    return [figure for figure in figures if figure]


def write(path: Path, comparison: Comparison, pairs: Pairs) -> None:
    figures = {"intervals": _intervals(comparison), "distributions": _distributions(pairs)}
    heading = {"title": text.title(comparison), "simulated": comparison["simulated"]}
    contents = {
        "comparison.json": folder.pretty(comparison),
        "comparison.md": _markdown(comparison).encode(),
        "junit.xml": _junit(comparison),
        PAGE: page.render("comparison.html", comparison=comparison, text=text, **heading, **figures).encode(),
    }
    folder.write_files(path, contents, "comparison")


def write_comparison(path: Path, comparison: result.Comparison) -> None:
    write(path, to_json(comparison), comparison.pairs)
