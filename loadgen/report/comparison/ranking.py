"""A ranking for people: its answer, one table and one chart."""

from dataclasses import dataclass
from pathlib import Path

from loadgen.analysis.comparison.metric import HEADLINE_METRICS, MetricName, Verdict
from loadgen.analysis.comparison.ranking import RankedArm, Ranking, Standing
from loadgen.report import charts, html, markdown, terminal, words
from loadgen.report.charts import Chart, Plotly
from loadgen.report.comparison.tables import METRIC_STYLES
from loadgen.report.layout import Notice, Table
from loadgen.store import folder
from loadgen.store.records import to_json

PAGE = "ranking.html"
_NOISE_MARK = "~"
_ROW_SPREAD = 0.6  # of a row's height, which its metrics share


@dataclass(frozen=True, kw_only=True)
class _RankingPage(html.Page):
    answer: Notice
    table: Table
    chart: Chart | None
    notes: list[str]


def _title(ranking: Ranking) -> str:
    return words.title(
        f"{len(ranking.ranking)} arms, ranked against {ranking.base}", ranking.simulated, ranking.predicted
    )


def _names(arms: list[RankedArm]) -> str:
    return ", ".join(arm.name for arm in arms)


def _with_reasons(arms: list[RankedArm]) -> str:
    def one(arm: RankedArm) -> str:
        labels = dict.fromkeys(METRIC_STYLES[name].label for name in arm.deciding)
        return f"{arm.name} ({', '.join(labels)})" if labels else arm.name

    return "; ".join(map(one, arms))


def _leader(ranking: Ranking) -> str:
    best = ranking.ranking[0]
    if not ranking.scored:
        return f"No arm can be compared with {ranking.base}."
    if best.name == ranking.base:
        return f"No arm ranks above {ranking.base}."
    lead = f"{best.name} ranks first, with latencies {best.score:.2f} times those of {ranking.base}"
    is_noise = all(best.metrics[name].within_noise for name in ranking.scored)
    return f"{lead}, but that is within noise." if is_noise else f"{lead}."


def _answer(ranking: Ranking) -> list[str]:
    sentences = [_leader(ranking)]
    if alike := [arm for arm in ranking.ranking if arm.within_noise]:
        sentences.append(f"Within noise of {ranking.base} in every metric: {_names(alike)}.")
    if worse := [arm for arm in ranking.ranking if arm.verdict == Verdict.REGRESSION]:
        sentences.append(f"Worse than the tolerance: {_with_reasons(worse)}.")
    if unsettled := [arm for arm in ranking.ranking if arm.rank and arm.verdict == Verdict.INCONCLUSIVE]:
        sentences.append(f"Too few calls to settle: {_with_reasons(unsettled)}.")
    sentences += [f"{arm.name} is not ranked. {arm.obstacles[0]}" for arm in ranking.ranking if not arm.rank]
    return list(map(words.plain, sentences))


def _cell(name: MetricName, standing: Standing | None) -> str:
    if standing is None or standing.value is None:
        return words.ABSENT
    value = METRIC_STYLES[name].show(standing.value)
    mark = _NOISE_MARK if standing.within_noise else ""
    if standing.difference is not None:
        return f"{value} ({mark}{100 * standing.difference:+z.1f})"
    return f"{value} ({mark}{standing.ratio:.2f}x)" if standing.ratio else value


def _table(ranking: Ranking) -> Table:
    names = [
        name
        for name in HEADLINE_METRICS
        if any(_cell(name, arm.metrics.get(name)) != words.ABSENT for arm in ranking.ranking)
    ]
    rows = [
        [
            words.plain(f"{arm.rank}. {arm.name}" if arm.rank else arm.name),
            arm.verdict or "base",
            *(_cell(name, arm.metrics.get(name)) for name in names),
        ]
        for arm in ranking.ranking
    ]
    return Table(("", "Verdict", *(METRIC_STYLES[name].label for name in names)), rows)


def _notes(ranking: Ranking) -> list[str]:
    notes = [
        f"In brackets is the change from {ranking.base}, in points for a rate. {_NOISE_MARK} marks one within noise."
    ]
    if ranking.scored:
        scored = ", ".join(METRIC_STYLES[name].label for name in ranking.scored)
        notes.append(
            f"The order is by the geometric mean of the ratios in {scored}. Arms that fail more calls are last."
        )
    notes += [f"{arm.name}: {obstacle}" for arm in ranking.ranking if arm.rank for obstacle in arm.obstacles]
    return list(map(words.plain, notes))


def _points(name: MetricName, arms: list[RankedArm], offset: float) -> Plotly:
    standings = [arm.metrics[name] for arm in arms]
    ratios = [standing.ratio or 1.0 for standing in standings]
    above = [(standing.high or ratio) - ratio for standing, ratio in zip(standings, ratios, strict=True)]
    below = [ratio - (standing.low or ratio) for standing, ratio in zip(standings, ratios, strict=True)]
    return {
        "name": METRIC_STYLES[name].label,
        "x": charts.points(ratios),
        "y": [row + offset for row in range(len(arms))],
        "mode": "markers",
        "marker": {"size": 8},
        "hovertemplate": "%{x:.2f}x",
        "error_x": {"array": charts.points(above), "arrayminus": charts.points(below), "thickness": 2, "width": 0},
    }


def _chart(ranking: Ranking) -> Chart | None:
    arms = [arm for arm in ranking.ranking if arm.rank]
    count = len(ranking.scored)
    if not count:
        return None
    offsets = [_ROW_SPREAD * ((number + 0.5) / count - 0.5) for number in range(count)]
    rows = {"tickvals": list(range(len(arms))), "ticktext": [charts.label(arm.name) for arm in arms]}
    return charts.chart(
        [_points(name, arms, offset) for name, offset in zip(ranking.scored, offsets, strict=True)],
        height=100 + 60 * len(arms),
        shapes=[charts.full_height("line", 1, 1, line={"width": 1, "color": "#718096"})],
        showlegend=True,
        xaxis={"title": {"text": f"Latency over that of {charts.label(ranking.base)}"}, "ticksuffix": "x"},
        yaxis={"range": [len(arms) - 0.5, -0.5], "automargin": True, "zeroline": False, "showgrid": False, **rows},
    )


def write_ranking(path: Path, ranking: Ranking) -> None:
    page = _RankingPage(
        title=_title(ranking),
        simulated=ranking.simulated,
        predicted=ranking.predicted,
        answer=Notice(_answer(ranking)),
        table=_table(ranking),
        chart=_chart(ranking),
        notes=_notes(ranking),
    )
    lines = markdown.title(page.title)
    for sentence in page.answer.lines:
        lines += markdown.paragraph(sentence)
    lines += markdown.table(page.table) + markdown.bullets("Notes", page.notes)
    contents = {
        "ranking.json": folder.pretty(to_json(ranking)),
        "ranking.md": "\n".join(lines).encode(),
        PAGE: html.render("ranking.html", page),
    }
    folder.write_files(path, contents, "ranking")


def show_ranking(ranking: Ranking) -> None:
    out = terminal.console()
    terminal.show_answer(out, _title(ranking), _answer(ranking))
    out.print()
    terminal.show_table(out, _table(ranking))
    out.print()
    terminal.show_notes(out, "Note", _notes(ranking), "dim")
