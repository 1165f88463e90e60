"""comparison.json: the verdict between two arms, and all that it rests on."""

from typing import Any

from loadgen.analysis.comparison import explain, work
from loadgen.analysis.comparison.behaviour import behaviour
from loadgen.analysis.comparison.intervals import CONFIDENCE
from loadgen.analysis.comparison.metrics import (
    INCONCLUSIVE,
    NOT_MEASURED,
    PASS,
    REGRESSION,
    Pairs,
    Tolerance,
    measure,
    overall,
)
from loadgen.analysis.comparison.result import Comparison
from loadgen.analysis.comparison.shim import typed
from loadgen.analysis.comparison.trial import Trial
from loadgen.store.folder import FORMAT_VERSION
from loadgen.store.records import to_json


def pair_up(base: list[Trial], new: list[Trial]) -> Pairs:
    """Trials with one seed go together, and otherwise the order that they ran in decides."""
    left, pairs = list(range(len(new))), []
    for trial in base:
        seed = trial.description["job"]["seed"]
        if (place := next((i for i in left if new[i].description["job"]["seed"] == seed), None)) is not None:
            left.remove(place)
            pairs.append((trial, new[place]))
    return pairs or list(zip(base, new, strict=False))


def _notes(pairs: Pairs, checked: dict[str, Any] | None, differed: bool) -> list[str]:
    notes = []
    if len(pairs) == 1:
        notes.append(
            "One run against one run cannot see run-to-run noise, so these intervals are too narrow. Use loadgen ab."
        )
    if not differed:
        notes.append("Nothing that we can see differs between the arms.")
    if any(pair[0].summary["load"]["affinity"] != pair[1].summary["load"]["affinity"] for pair in pairs):
        notes.append("Affinity can also lose, through hot replicas: this result holds for the load tested.")
    if checked is None:
        notes.append("Tool calling and stopping were not tested.")
    elif checked["checks"].get("valid_tool_calls", {}).get("verdict") == NOT_MEASURED:
        notes.append("Neither arm made a valid tool call, so tool calling was not compared.")
    notes.append("Answer quality was not tested.")
    for side, arm in enumerate(("Base", "New")):
        # A warning with figures in it differs from trial to trial, and one of each kind is enough.
        kinds = {"".join(filter(str.isalpha, text)): text for pair in pairs for text in pair[side].summary["warnings"]}
        notes += [f"{arm}: {text}" for text in kinds.values()]
    return notes


def _verdict(
    metrics: dict[str, Any], checked: dict[str, Any] | None, plans: list[str], invalid: list[str], unequal: list[str]
) -> str:
    if plans:
        return INCONCLUSIVE
    checks = {check["verdict"] for check in checked["checks"].values()} if checked else set()
    if invalid:  # a run that stopped because the server failed still shows that it failed
        failed = [metrics[name]["verdict"] for name in ("failure_rate", "stall_rate") if name in metrics]
        return REGRESSION if REGRESSION in failed else INCONCLUSIVE
    if REGRESSION in (verdict := overall(metrics), *checks):
        return REGRESSION
    return PASS if verdict == PASS and not unequal and INCONCLUSIVE not in checks else INCONCLUSIVE


def more_running(metrics: dict[str, Any]) -> Any:
    """What would settle every metric that gates and is inconclusive, where running longer can."""
    needs = [m["more_running"] for m in metrics.values() if m["gates"] and m["verdict"] == INCONCLUSIVE]
    return max(needs) if needs and None not in needs else None


def heading(verdict: str, pairs: Pairs) -> dict[str, Any]:
    first = pairs[0][0].summary
    return {
        "format_version": FORMAT_VERSION,
        "verdict": verdict,
        "simulated": any(trial.summary["simulated"] for pair in pairs for trial in pair),
        "workload": first["workload"],
        "load": {name: first["load"][name] for name in ("users", "rate")},
        "trials": len(pairs),
        "confidence": CONFIDENCE,
    }


def compare(base: list[Trial], new: list[Trial], tolerance: Tolerance) -> dict[str, Any]:
    pairs = pair_up(base, new)
    plans, invalid = work.other_plans(pairs), work.invalid_runs(pairs)
    metrics, checked, means = (
        measure(pairs, tolerance, same_sessions=not plans),
        behaviour(pairs),
        explain.context(pairs),
    )
    unequal, differences, first = [] if plans else work.unequal_work(pairs), work.differences(pairs), pairs[0][0]
    if left_over := len(base) + len(new) - 2 * len(pairs):
        unequal.append(f"{left_over} trials have no partner in the other arm, and are left out.")
    not_the_fleet = work.not_the_engine(pairs, "gateway_cache", "key_limit")
    verdict = _verdict(metrics, checked, plans + not_the_fleet, invalid, unequal)
    unequal += not_the_fleet
    settles = verdict == INCONCLUSIVE and not (plans or invalid or unequal)
    comparison = heading(verdict, pairs) | {
        "obstacles": plans + invalid + unequal,
        "more_running": more_running(metrics) if settles else None,
        "metrics": metrics,
        "behaviour": checked,
        "explanations": [] if plans else explain.explanations(pairs, metrics, means),
        "context": means,
        "differences": differences,
        "notes": _notes(pairs, checked, bool(differences or plans)),
        "commands": {"base": first.description["command"], "new": pairs[0][1].description["command"]},
    }
    return dict(to_json(comparison, {}))


def withheld(reason: str, simulated: bool) -> dict[str, Any]:
    """An experiment that could not prove that its arms differ has no figures to give."""
    opening = {"format_version": FORMAT_VERSION, "verdict": INCONCLUSIVE, "simulated": simulated, "trials": 0}
    empty = {"metrics": {}, "explanations": [], "context": {}, "differences": {}, "notes": [], "commands": {}}  # type: ignore[var-annotated]
    return opening | {"obstacles": [reason], "more_running": None, "behaviour": None} | empty


def compare_arms(base: list[Trial], new: list[Trial], tolerance: Tolerance) -> Comparison:
    return typed(compare(base, new, tolerance), pairs=pair_up(base, new))


def without_verdict(reason: str, simulated: bool) -> Comparison:
    return typed(withheld(reason, simulated))
