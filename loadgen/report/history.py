"""A history for people: what changed and when, with a chart of each metric."""

from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path

from loadgen.analysis.comparison.metric import HEADLINE_METRICS, MetricName, Verdict
from loadgen.analysis.history.result import RATES, Change, History, Series
from loadgen.analysis.history.runs import PastRun
from loadgen.analysis.history.steps import LEAST_RUNS_BEFORE
from loadgen.report import charts, html, terminal, words
from loadgen.report.charts import Chart, Plotly
from loadgen.report.comparison.tables import METRIC_STYLES
from loadgen.report.layout import Notice, Table, Tone
from loadgen.store import folder
from loadgen.store.records import to_json

PAGE = "history.html"
_TONES = {Verdict.PASS: Tone.GOOD, Verdict.REGRESSION: Tone.BAD, Verdict.INCONCLUSIVE: Tone.NEUTRAL}
_LATEST_RUNS_SHOWN = 10  # in the terminal
_MOST_VERSION_LABELS = 4
_GREY = "#718096"


@dataclass(frozen=True)
class _SeriesSection:
    name: str
    charts: list[Chart]
    changes: Table
    runs: Table


@dataclass(frozen=True, kw_only=True)
class _HistoryPage(html.Page):
    answer: Notice
    series: list[_SeriesSection]
    notes: list[str]


def _title(history: History) -> str:
    text = f"{history.verdict.upper()}: a history of {words.counted(len(history.runs), 'run')}"
    return words.title(text, history.simulated, history.predicted)


def _size(change: Change) -> str:
    if change.metric in RATES or not change.ratio:
        return f"{100 * (change.after - change.before):+.1f} pt"
    return f"{change.ratio - 1:+.0%}"


def _what_changed(changes: list[Change]) -> str:
    """At one run."""
    first = changes[0]
    sentence = f"At {first.run}: " + ", ".join(f"{METRIC_STYLES[each.metric].label} {_size(each)}" for each in changes)
    if first.engine_version != first.engine_version_before:
        before = first.engine_version_before or words.ABSENT
        return f"{sentence}. The engine went from {before} to {first.engine_version or words.ABSENT}."
    return f"{sentence}."


def _state(series: Series, latest: PastRun) -> str:
    if series.regressed:
        names = ", ".join(METRIC_STYLES[name].label for name in series.regressed)
        return f"the latest runs are worse than earlier ones, beyond the tolerance, in {names}."
    if not latest.valid:
        return f"the latest run, {latest.run}, is not valid. {latest.why_not_valid}"
    if series.verdict == Verdict.INCONCLUSIVE:
        return f"it takes {LEAST_RUNS_BEFORE + 1} valid runs to learn the noise, and this has {series.valid_runs}."
    return f"the latest run, {latest.run}, is no regression."


def _runs_of(history: History, series: Series) -> list[PastRun]:
    return [run for run in history.runs if run.series == series.name]


def _changes_of(history: History, series: Series) -> list[Change]:
    return [change for change in history.changes if change.series == series.name]


def _answer(history: History) -> list[str]:
    sentences = []
    for series in history.series:
        sentences.append(f"{series.name}: {_state(series, _runs_of(history, series)[-1])}")
        by_run = groupby(_changes_of(history, series), lambda change: change.run)
        sentences += [_what_changed(list(changes)) for _, changes in by_run]
    sentences += [f"The newest folder, {run.run}, could not be read." for run in history.unread if run.is_latest]
    return list(map(words.plain, sentences))


def _notes(history: History) -> list[str]:
    notes = [f"{run.run} is not valid, and is not judged. {run.why_not_valid}" for run in history.runs if not run.valid]
    notes += [f"{run.run} could not be read. {run.why}" for run in history.unread]
    if history.verdict == Verdict.REGRESSION:
        notes.append("To accept a new level, give its first run as --since.")
    return list(map(words.plain, notes))


def _runs_table(runs: list[PastRun]) -> Table:
    rows = [
        [
            words.plain(run.run if run.valid else f"{run.run} (not valid)"),
            run.started[:16].replace("T", " "),
            words.plain(run.engine_version or words.ABSENT),
            *(METRIC_STYLES[name].show(run.metrics[name]) for name in HEADLINE_METRICS),
        ]
        for run in runs
    ]
    return Table(("Run", "Started, UTC", "Engine", *(METRIC_STYLES[name].label for name in HEADLINE_METRICS)), rows)


def _changes_table(changes: list[Change]) -> Table:
    rows = []
    for change in changes:
        style = METRIC_STYLES[change.metric]
        size = f"{_size(change)}, {'worse' if change.worse else 'better'}"
        rows.append([words.plain(change.run), style.label, style.show(change.before), style.show(change.after), size])
    return Table(("Changed at", "Metric", "Before", "After", "Change"), rows)


def _level_lines(runs: list[PastRun], changes: list[Change]) -> list[Plotly]:
    """`changes` are of one metric."""
    if not changes:
        return []
    times = {run.run: run.started for run in runs}
    edges = [runs[0].started, *(times[change.run] for change in changes), runs[-1].started]
    levels = [changes[0].before, *(change.after for change in changes), changes[-1].after]
    colour = "#c53030" if changes[-1].worse else "#2f855a"
    return [{"x": edges, "y": levels, "mode": "lines", "line": {"shape": "hv", "color": colour}, "hoverinfo": "skip"}]


def _version_marks(runs: list[PastRun]) -> Plotly:
    firsts = [run for earlier, run in pairwise(runs) if run.engine_version != earlier.engine_version]
    line = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 1, "dash": "dot", "color": _GREY}}
    label = {"yref": "paper", "y": 1, "xanchor": "left", "yanchor": "bottom", "showarrow": False, "font": {"size": 10}}
    labelled = [run for run in [runs[0], *firsts] if run.engine_version][-_MOST_VERSION_LABELS:]
    return {
        "shapes": [line | {"x0": run.started, "x1": run.started} for run in firsts],
        "annotations": [label | {"x": run.started, "text": charts.label(run.engine_version)} for run in labelled],
    }


def _chart(name: MetricName, runs: list[PastRun], changes: list[Change]) -> Chart | None:
    known = [run for run in runs if run.valid and run.metrics[name] is not None]
    if not any(run.metrics[name] for run in known):
        return None
    dots = {
        "x": [run.started for run in known],
        "y": [run.metrics[name] for run in known],
        "text": [charts.label(run.run) for run in known],
        "hovertemplate": "%{text}: %{y}<extra></extra>",
        "mode": "markers",
    }
    ticks = {"tickformat": ".1%"} if name in RATES else {} if name is MetricName.THROUGHPUT else charts.SECONDS_TICKS
    return charts.chart(
        [dots, *_level_lines(known, [change for change in changes if change.metric is name])],
        height=230,
        showlegend=False,
        xaxis={"type": "date", "nticks": 4},
        yaxis={"title": {"text": METRIC_STYLES[name].label}, "automargin": True, **ticks},
        **_version_marks(runs),
    )


def _section(history: History, series: Series) -> _SeriesSection:
    runs = _runs_of(history, series)
    changes = _changes_of(history, series)
    drawn = [_chart(name, runs, changes) for name in HEADLINE_METRICS]
    return _SeriesSection(
        words.plain(series.name), list(filter(None, drawn)), _changes_table(changes), _runs_table(runs)
    )


def write_history(path: Path, history: History) -> None:
    page = _HistoryPage(
        title=_title(history),
        simulated=history.simulated,
        predicted=history.predicted,
        answer=Notice(_answer(history), _TONES[history.verdict]),
        series=[_section(history, series) for series in history.series],
        notes=_notes(history),
    )
    contents = {"history.json": folder.pretty(to_json(history)), PAGE: html.render("history.html", page)}
    folder.write_files(path, contents, "history")


def show_history(history: History) -> None:
    out = terminal.console()
    terminal.show_answer(out, _title(history), _answer(history))
    for series in history.series:
        out.print(f"\nThe latest runs of {words.plain(series.name)}")
        terminal.show_table(out, _runs_table(_runs_of(history, series)[-_LATEST_RUNS_SHOWN:]))
    out.print()
    terminal.show_notes(out, "Note", _notes(history), "dim")
