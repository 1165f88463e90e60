"""Why a metric moved, from the analyses of each run."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from loadgen.analysis.comparison.metrics import REGRESSION, Pairs
from loadgen.analysis.comparison.trial import Trial
from loadgen.config.units import show_seconds

_MOVED = 1.1
_LOSSES = {
    "evicted": "eviction",
    "other_replica": "routing to another replica",
    "unknown": "routing or eviction (we cannot tell which)",
    "in_flight": "prefixes that were still being computed",
    "uncacheable": "partial blocks and replies that did not match",
}
Reader = Callable[[Trial], float | None]


def _over(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def _computed(trial: Trial) -> float | None:
    return (
        (trial.calls["prompt"] - trial.calls["cached"]).sum(min_count=1)
        if trial.calls["cached"].notna().any()
        else None
    )


def _busiest(trial: Trial) -> float | None:
    work = [engine.get("output_tokens") for engine in trial.summary["engines"]]
    work = (
        work if len(work) > 1 and None not in work else [each["calls"] for each in trial.summary["replicas"].values()]
    )
    return _over(max(work), sum(work)) if len(work) > 1 else None


def _usual_step(pairs: Pairs) -> np.ndarray:
    """The terms of the base's mean decode step. A model's constant alone is too noisy to compare."""
    cells = [
        cell for base, _ in pairs for each in base.summary["replicas"].values() for cell in each.get("decode_steps", [])
    ]
    batch, context, _, steps = np.array(cells or [[1, 0, 0, 1]]).T
    return np.array([1, np.average(batch, weights=steps), np.average(context, weights=steps)])


def _decode_step(trial: Trial, terms: np.ndarray) -> float | None:
    models = [each["decode_model"] for each in trial.summary["replicas"].values() if "decode_model" in each]
    steps = [terms @ [model["step_s"], model["call_s"], model["context_token_s"]] for model in models]
    return statistics.fmean(steps) if steps and all(steps) else None


CONTEXT: dict[str, Reader] = {
    "gpu_prefill_s_per_call": lambda t: _over(t.summary["split"]["gpu_time"]["prefill_s"], t.summary["calls"]["ok"]),
    "gpu_prefill_s_per_token": lambda t: _over(t.summary["split"]["gpu_time"]["prefill_s"], _computed(t)),
    "queue_s_per_call": lambda t: _over(t.summary["split"]["request_time"]["queue_s"], t.summary["calls"]["ok"]),
    "gateway_s_per_call": lambda t: t.calls["gateway"].mean() if t.calls["gateway"].notna().any() else None,
    "busiest_replica_share": _busiest,
    "stickiness": lambda t: t.summary["cache"]["stickiness"],
}


def _means(pairs: Pairs, read: Reader) -> dict[str, float | None]:
    arms = {
        arm: [v for pair in pairs if (v := read(pair[side])) is not None] for side, arm in enumerate(("base", "new"))
    }
    return {arm: statistics.fmean(values) if values else None for arm, values in arms.items()}


def context(pairs: Pairs) -> dict[str, dict[str, float | None]]:
    """Means over the trials. They explain, and do not gate."""
    readers = CONTEXT | {"decode_step_s": partial(_decode_step, terms=_usual_step(pairs))}
    return {name: _means(pairs, read) for name, read in readers.items()}


def _cache_reason(pairs: Pairs, hit_rate: dict[str, Any], worse: bool) -> list[str]:
    if (change := hit_rate.get("difference")) is None or (-change if worse else change) < 0.01:
        return []

    def grew(cause: str) -> float:
        shares = _means(
            pairs, lambda t: _over(t.summary["cache"]["tokens"][cause], t.summary["plan"]["prompt_tokens"]["actual"])
        )
        return ((shares["new"] or 0) - (shares["base"] or 0)) * (1 if worse else -1)

    moved, cause = f"from {hit_rate['base']:.1%} to {hit_rate['new']:.1%}", max(_LOSSES, key=grew)
    why = f", and the loss {'is' if worse else 'was'} {_LOSSES[cause]}" if grew(cause) > abs(change) / 2 else ""
    return [f"the hit rate {'fell' if worse else 'rose'} {moved}{why}"]


def _shifted(means: dict[str, Any], what: str, worse: bool, least_s: float = 0.0) -> list[str]:
    if means["base"] is None or means["new"] is None:
        return []
    low, high = (means["base"], means["new"]) if worse else (means["new"], means["base"])
    moved = high > _MOVED * low and high - low > least_s
    return [f"{what} went from {show_seconds(means['base'])} to {show_seconds(means['new'])}"] if moved else []


def _reasons(name: str, worse: bool, pairs: Pairs, metrics: dict[str, Any], means: dict[str, Any]) -> list[str]:
    reasons = _cache_reason(pairs, metrics["cache_hit_rate"], worse)
    if name == "tpot":
        reasons = [f"there was {'more' if worse else 'less'} prefill beside it: {reason}" for reason in reasons]
        reasons = _shifted(means["decode_step_s"], "a decode step of the same size", worse) + reasons
    else:
        least_s = 0.05 * (metrics["ttft_p50"]["base"] or 0)
        per_token = {arm: value and value * 1000 for arm, value in means["gpu_prefill_s_per_token"].items()}
        reasons += _shifted(per_token, "the prefill of 1,000 tokens", worse)
        reasons += _shifted(means["gateway_s_per_call"], "the gateway's overhead", worse, least_s)
        reasons += _shifted(means["queue_s_per_call"], "the wait in the engine's queue", worse, least_s)
    base, new = means["busiest_replica_share"].values()
    if base and new and (new - base if worse else base - new) > 0.1:
        reasons.append(f"the busiest replica's share went from {base:.0%} to {new:.0%}")
    return reasons


def explanations(pairs: Pairs, metrics: dict[str, Any], means: dict[str, Any]) -> list[str]:
    sentences = []
    if stalled := metrics.get("stall_rate"):
        sentences.append(
            f"Stalls, in which calls waited and got nothing, took {stalled['base']:.0%} of the base's time and "
            f"{stalled['new']:.0%} of the new arm's."
        )
    if metrics["failure_rate"]["verdict"] == REGRESSION:
        failures = [each for _, new in pairs for each in new.summary["calls"]["failures"].items()]
        kind, failure = max(failures, key=lambda each: each[1]["count"], default=("hangs", {"message": "no answer"}))
        sentences.append(f"Failures rose, mostly {kind}: {failure['message'].rstrip('.')}. Failed calls count as slow.")
    for name in ("ttft", "tpot"):
        known = [metric for p in (50, 95) if (metric := metrics[f"{name}_p{p}"])["low"] and metric["high"]]
        worse = any(metric["low"] > 1 and metric["ratio"] > 1.05 for metric in known)
        if worse or any(metric["high"] < 1 and metric["ratio"] < 0.95 for metric in known):
            reasons, moved = (
                _reasons(name, worse, pairs, metrics, means),
                f"{name.upper()} {'rose' if worse else 'fell'}",
            )
            sentences.append(
                f"{moved} because {'; and '.join(reasons)}."
                if reasons
                else f"{moved}, and these runs' telemetry does not show why."
            )
    base, new = ({finding["title"] for pair in pairs for finding in pair[side].summary["findings"]} for side in (0, 1))
    return sentences + [f"Found only in the new arm: {title[0].lower()}{title[1:]}." for title in sorted(new - base)]
