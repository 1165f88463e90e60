"""A comparison's title, answer and notes as plain text, for any kind of report to lay out."""

import math

from loadgen.analysis.comparison.metric import Verdict
from loadgen.analysis.comparison.result import Comparison
from loadgen.report import words
from loadgen.report.comparison.tables import METRIC_STYLES


def _subject(comparison: Comparison) -> str:
    if comparison.mirror and comparison.mirror.pairing:
        return f"mirrored traffic, {comparison.mirror.pairing.paired_calls:,} paired calls"
    if comparison.load:
        load = words.load(comparison.load.users, comparison.load.rate)
        return f"{comparison.workload}, {load}, {words.counted(comparison.trials, 'trial')} of each arm"
    return "no verdict"


def title(comparison: Comparison) -> str:
    text = f"{comparison.verdict.upper()}: {_subject(comparison)}"
    return words.title(text, comparison.simulated, bool(comparison.predicted))


def _names_with(verdict: Verdict, comparison: Comparison) -> str:
    metrics = [METRIC_STYLES[name].label for name, metric in comparison.gating.items() if metric.verdict == verdict]
    checks = [words.spaced(name) for name, check in comparison.checks.items() if check.verdict == verdict]
    return ", ".join(metrics + checks)


def _inconclusive_sentence(comparison: Comparison) -> str:
    names = _names_with(Verdict.INCONCLUSIVE, comparison)
    sentence = f"Not settled: {names or 'too few calls to compare'}."
    if times := comparison.more_running:
        trials = math.ceil(times * comparison.trials)
        sentence += f" About {times:g} times as much running ({trials} such trials) should settle it."
    return sentence


def _verdict_sentences(comparison: Comparison) -> list[str]:
    if comparison.verdict == Verdict.REGRESSION:
        worse = f"The new arm is worse than the tolerance in: {_names_with(Verdict.REGRESSION, comparison)}."
        return [worse, *comparison.obstacles]
    if comparison.verdict == Verdict.PASS:
        return [*comparison.obstacles, "The new arm is within the tolerance in every metric that gates."]
    return comparison.obstacles or [_inconclusive_sentence(comparison)]


def answer(comparison: Comparison) -> list[str]:
    """The verdict in a few sentences."""
    return [words.plain(sentence) for sentence in _verdict_sentences(comparison) + comparison.explanations]


def notes(comparison: Comparison) -> list[str]:
    on_metrics = [
        f"{METRIC_STYLES[name].label}: {metric.note}." for name, metric in comparison.gating.items() if metric.note
    ]
    return [words.plain(note) for note in on_metrics + comparison.notes]
