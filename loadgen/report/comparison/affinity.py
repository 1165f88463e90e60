"""What session affinity was measured to do, in words."""

from loadgen.analysis.comparison.metric import Verdict
from loadgen.analysis.comparison.result import AffinityEffect, AffinityFigures, Comparison, Ratio
from loadgen.report.words import seconds, share

_HEADLINES = {
    (AffinityEffect.GAIN, Verdict.PASS): "AFFINITY GAINS",
    (AffinityEffect.LOSS, Verdict.REGRESSION): "AFFINITY LOSES",
    (AffinityEffect.NO_DIFFERENCE, Verdict.PASS): "AFFINITY MAKES NO DIFFERENCE",
}


def headline(comparison: Comparison) -> str | None:
    """None unless affinity was varied, and its effect agrees with the verdict on the metrics."""
    return _HEADLINES.get((comparison.affinity.effect, comparison.verdict)) if comparison.affinity else None


def _change(ratio: Ratio, less: str, more: str, confidence: float) -> str:
    if not (ratio.ratio and ratio.low and ratio.high):
        return "had too few calls to compare"
    if ratio.ratio < 1:
        times, low, high = (1 / value for value in (ratio.ratio, ratio.high, ratio.low))
    else:
        times, low, high = (ratio.ratio, ratio.low, ratio.high)
    direction = less if ratio.ratio < 1 else more
    return f"{times:.3g} times {direction} ({confidence:.0%} interval: {low:.3g} to {high:.3g})"


def _first_token(figures: AffinityFigures) -> str:
    medians = figures.ttft_p50_s
    means = figures.ttft_mean_s
    return (
        f"with affinity, the first token comes after {seconds(medians.new)} at the median, and without it after "
        f"{seconds(medians.base)}. The means are {seconds(means.new)} and {seconds(means.base)}."
    )


def measured(comparison: Comparison) -> list[str]:
    figures = comparison.affinity
    if not figures or not figures.calls:
        return []
    source = "On the twin" if comparison.predicted else "Measured"
    sentences = [f"{source}: {_first_token(figures)}"]
    if figures.ttft_ratio.ratio:
        ttft = _change(figures.ttft_ratio, "sooner", "later", figures.confidence)
        duration = _change(figures.duration_ratio, "sooner", "later", figures.confidence)
        sentences.append(f"{source}: over {figures.calls:,} calls, the same call starts {ttft}.")
        sentences.append(f"{source}: the mean call ends {duration}.")
    if figures.hit_rate.base is not None and figures.hit_rate.new is not None:
        hit_rate = figures.hit_rate
        sentences.append(
            f"{source}: the hit rate is {share(hit_rate.new)} with it, and {share(hit_rate.base)} without."
        )
    return sentences
