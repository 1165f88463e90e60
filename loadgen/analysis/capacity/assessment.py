"""What the run at one level of a sweep shows."""

import math
from dataclasses import dataclass

from loadgen.analysis.capacity import old_level
from loadgen.analysis.capacity.level import Affinity, Level
from loadgen.analysis.capacity.search import LevelVerdict
from loadgen.analysis.summary import Analysis
from loadgen.store.run import Run


@dataclass(frozen=True)
class Assessment:
    verdict: LevelVerdict
    why: str = ""
    lengthen_by: float = 1  # how many times longer a level might give a verdict; 1 where that would not help
    limit: str | None = None
    evidence: str | None = None


def stopped_by_overload(run: Run, analysis: Analysis) -> bool:
    return old_level.overloaded(run.calls, analysis.summary, (run.event("stopped") or {}).get("cause"))


def assess_level(run: Run, analysis: Analysis, stopped_early: bool) -> Assessment:
    summary = analysis.summary
    verdict, why, longer = old_level.verdict(summary, old_level.drift(run.calls, summary["window"]), stopped_early)
    if verdict != LevelVerdict.MISSED:
        return Assessment(LevelVerdict(verdict), why, longer)
    gateway_s = run.calls["gateway_s"][run.calls["measured"]].mean()
    limit = old_level.limit(summary, None if math.isnan(gateway_s) else gateway_s)
    return Assessment(LevelVerdict.MISSED, why, longer, *limit)


def build_level(
    analysis: Analysis,
    assessment: Assessment,
    *,
    arm: Affinity,
    load: float,
    duration_s: float,
    people: float,
    lengthened: bool,
) -> Level:
    return Level(
        arm=arm,
        load=load,
        duration_s=duration_s,
        verdict=assessment.verdict,
        why=assessment.why,
        limit=assessment.limit,
        people=people,
        evidence=assessment.evidence,
        folder=analysis.run.path.name,
        lengthened=lengthened,
        **old_level.row(analysis.summary),
    )
