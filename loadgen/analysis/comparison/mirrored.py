"""The verdict of a mirror. The shadow may have less load, and never has the primary's replies in its cache."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loadgen.analysis.client.validity import ProblemKind
from loadgen.analysis.comparison import explain, work
from loadgen.analysis.comparison.judgement import Judgement
from loadgen.analysis.comparison.metrics import (
    INCONCLUSIVE,
    NOT_MEASURED,
    PASS,
    REGRESSION,
    Pairs,
    measure,
    overall,
)
from loadgen.analysis.comparison.mirror_rules import MirrorRules
from loadgen.analysis.comparison.replies import paired
from loadgen.analysis.comparison.result import Comparison, MirrorFigures, MirrorPairing
from loadgen.analysis.comparison.shim import typed
from loadgen.analysis.comparison.trial import Trial
from loadgen.analysis.comparison.verdict import heading, more_running, without_verdict
from loadgen.store.mirror import MirrorCounts
from loadgen.store.records import to_json

LIKE_LOAD = 1.1  # times, either way
_MIN_REPLY_SHARE = 0.5
_MAX_TPOT_QUEUEING = 1.2  # a decoding call waits in no queue, and the prefill beside it is already allowed for
_OTHER_TRAFFIC = 0.05  # of the tokens in /metrics
_MAX_LOST_SHARE = 0.01  # of the copies
COUNTS_LOST = (
    "The mirror's counts are lost, or do not fit its records: it was killed or is still running, a file is damaged, "
    "or its sides were moved away from their mirror.json."
)


@dataclass(frozen=True)
class _Load:
    """Each map is by side. Rates are None where the mirror's counts are lost."""

    replicas: dict[str, int]
    replicas_assumed: bool
    calls_per_s_per_replica: dict[str, float] | None  # with whatever else /metrics shows that it served
    ratio: float | None = None  # the shadow's over the primary's
    matching_sample: float | None = None  # the --sample that would make it 1

    def to_dict(self) -> dict[str, Any]:
        rates = self.calls_per_s_per_replica or {}
        sides = {
            side: {"replicas": replicas, "calls_per_s_per_replica": rates.get(side)}
            for side, replicas in self.replicas.items()
        }
        return sides | {name: getattr(self, name) for name in ("ratio", "matching_sample", "replicas_assumed")}


def _calls_per_s(trial: Trial, calls: int, seconds: float) -> float:
    other = trial.summary["agreement"]["foreign_share"] or 0.0
    our_share = 1 - min(other, 0.999) if other > _OTHER_TRAFFIC else 1
    return calls / max(seconds, 1e-9) / our_share


def _load(primary: Trial, shadow: Trial, rules: MirrorRules, counts: MirrorCounts | None) -> _Load:
    primary_replicas = rules.primary_replicas or len(primary.summary["engines"])
    shadow_replicas = rules.shadow_replicas or len(shadow.summary["engines"])
    assumed = rules.replicas_assumed or not (primary_replicas and shadow_replicas)
    replicas = {"primary": primary_replicas or shadow_replicas or 1, "shadow": shadow_replicas or primary_replicas or 1}
    if counts is None:
        return _Load(replicas, assumed, None)
    seconds = primary.summary["window"]["seconds"] + primary.description["job"]["warmup_s"]
    rates = {
        "primary": _calls_per_s(primary, counts.calls + counts.unrecorded.total(), seconds) / replicas["primary"],
        "shadow": _calls_per_s(shadow, counts.copied, seconds) / replicas["shadow"],
    }
    ratio = rates["shadow"] / rates["primary"] if rates["primary"] else None
    return _Load(replicas, assumed, rates, ratio, counts.copied / counts.calls / ratio if ratio else None)


def _unlike(load: _Load) -> list[str]:
    ratio = load.ratio
    sample = load.matching_sample
    if not ratio or not sample or 1 / LIKE_LOAD <= ratio <= LIKE_LOAD:
        return []
    fix = (
        f"--sample {min(1, sample):.2g} would match them"
        if sample <= LIKE_LOAD
        else "No sample matches them: use fewer shadow replicas"
    )
    return [f"Each shadow replica had {ratio:.2f} times the load of a primary one, so latency is not compared. {fix}."]


def _doubt_regressions(metrics: dict[str, Any], pairs: Pairs, queueing: float) -> None:
    """With no cached tokens reported, no allowance can be made, and the replies could explain any TTFT."""
    blind = any(trial.calls["cached"].isna().mean() > 0.5 for trial in pairs[0])
    for name, metric in metrics.items():
        if name.startswith(("ttft", "tpot")) and metric["verdict"] == REGRESSION and metric["low"]:
            most = queueing if name.startswith("ttft") else min(queueing, _MAX_TPOT_QUEUEING)
            explained = metric["low"] <= (1 + metric["tolerance"]) * most or (blind and name.startswith("ttft"))
            note = (
                "the prefill of the primary's replies could explain this"
                + ", and no cached tokens are reported" * blind
            )
            metric |= {"verdict": INCONCLUSIVE, "note": note} if explained else {}


def _lost_calls(counts: MirrorCounts | None) -> list[str]:
    if counts is None:
        return [f"{COUNTS_LOST} So the load on each side is not known, and there is no verdict."]
    obstacles = []
    if counts.dropped:
        obstacles.append(
            f"{counts.dropped:,} copies were dropped because the shadow's backlog was full (--backlog), "
            "or the memory for it."
        )
    if counts.unpaired_failures > _MAX_LOST_SHARE * counts.copied:
        obstacles.append(f"The shadow failed {counts.unpaired_failures:,} first calls that the primary answered.")
    for side, answers in (("primary", counts.calls), ("shadow", counts.copied)):
        if (unread := counts.unread_answers[side]) > _MAX_LOST_SHARE * answers:
            obstacles.append(f"{unread:,} of the {side}'s answers were not read, and they may be its longest.")
    return obstacles


def _obstacles(pairs: Pairs, counts: MirrorCounts | None) -> list[str]:
    ((base, new),) = pairs
    obstacles = work.invalid_runs(pairs) + work.not_the_engine(pairs, "gateway_cache", "key_limit", "fallback")
    obstacles += _lost_calls(counts)
    both = ~base.calls["failed"] & ~new.calls["failed"]
    lengths = [calls["output"].fillna(calls["chunks"])[both].sum() for calls in (base.calls, new.calls)]
    if lengths[1] < _MIN_REPLY_SHARE * lengths[0]:
        obstacles.append("The shadow's replies were under half as long as the primary's, so it did much less work.")
    return obstacles


def _notes(pairs: Pairs, load: _Load, allowed: dict[str, float]) -> list[str]:
    notes = []
    if rates := load.calls_per_s_per_replica:
        sides = [f"{rate:.3g} on each of {load.replicas[side]} ({side})" for side, rate in rates.items()]
        notes.append(f"Calls a second per replica: {' and '.join(sides)}.")
    notes += [
        "Base is the primary, and new the shadow. The warm-up and each agent's first copied call are left out.",
        f"The shadow is credited with {allowed['reply_tokens']:,.0f} tokens of replies that only the primary had "
        f"cached, which takes an estimated {np.nan_to_num(allowed['ttft_s']) * 1000:.1f} ms off its mean TTFT.",
        "One window cannot show noise that lasts longer than it does. Answer quality was not tested.",
    ]
    if load.replicas_assumed:
        notes.append("Both sides are assumed to have as many replicas. Give --primary-replicas and --shadow-replicas.")
    if allowed["tpot_from_chunks"]:
        notes.append(f"{allowed['tpot_from_chunks']:,} calls had no usage, so their TPOT is estimated from chunks.")
    return notes + [
        f"{arm}: {text}"
        for arm, trial in zip(("Primary", "Shadow"), pairs[0], strict=True)
        for text in trial.summary["warnings"]
    ]


def _withhold(metrics: dict[str, Any], except_for: set[str]) -> None:
    for name, metric in metrics.items():
        if name not in except_for and metric["verdict"] != NOT_MEASURED:
            metric |= {"verdict": INCONCLUSIVE, "better": False, "more_running": None, "note": ""}


def _sound_at_any_load(metrics: dict[str, Any], load: _Load) -> set[str]:
    lighter = load.ratio is not None and load.ratio < 1
    lighter_and_worse = lighter and metrics["cache_hit_rate"]["verdict"] == REGRESSION
    return {"failure_rate", "cache_hit_rate"} if lighter_and_worse else {"failure_rate"}


def compare(primary: Trial, shadow: Trial, rules: MirrorRules, counts: MirrorCounts | None) -> Judgement:
    """Without the counts, the figures are given and none is judged."""
    load = _load(primary, shadow, rules, counts)
    base, new, allowed = paired(primary, shadow, load.replicas["shadow"])
    pairs = [(base, new)]
    measured = measure(pairs, rules.tolerance)
    metrics = {name: metric for name, metric in measured.items() if not name.startswith(("turn", "throughput"))}
    metrics["energy_per_token"]["gates"] = False  # the replies differ, and so does the work
    unlike = _unlike(load)
    obstacles = _obstacles(pairs, counts)
    means = explain.context([(primary, shadow)])
    means["gpu_prefill_s_per_token"] = dict.fromkeys(("base", "new"))  # the shadow's cold calls would count in it
    _doubt_regressions(metrics, pairs, allowed["queueing"])
    if ProblemKind.CLIENT in shadow.summary["invalid_kinds"]:
        unlike.append("The mirror was too busy to time the shadow, so latency is not compared. Run more instances.")
    if counts is None:
        _withhold(metrics, except_for=set())
    elif unlike:
        _withhold(metrics, except_for=_sound_at_any_load(metrics, load))
    verdict = overall(metrics)
    comparison = heading(INCONCLUSIVE if verdict == PASS and obstacles else verdict, pairs) | {
        "obstacles": unlike + obstacles,
        "more_running": None if obstacles else more_running(metrics),
        "metrics": metrics,
        "behaviour": None,
        "explanations": [] if unlike or counts is None else explain.explanations(pairs, metrics, means),
        "context": means,
        "differences": work.differences(pairs),
        "notes": _notes(pairs, load, allowed),
        "commands": {},
        "mirror": {"load": load.to_dict(), "allowed": allowed, "paired_calls": len(base.calls)},
    }
    return Judgement(dict(to_json(comparison, {})), pairs)


def compare_sides(
    primary: Trial, shadow: Trial, rules: MirrorRules, counts: MirrorCounts | None, *, rules_known: bool
) -> Comparison:
    old = compare(primary, shadow, rules, counts)
    pairing = MirrorPairing(**old.comparison["mirror"], rules=rules.model_dump(), rules_known=rules_known)
    return typed(old.comparison, pairs=old.pairs, mirror=MirrorFigures(pairing, counts))


def shadow_alone(reason: str, simulated: bool, counts: MirrorCounts | None) -> Comparison:
    return replace(without_verdict(reason, simulated), mirror=MirrorFigures(counts=counts))
