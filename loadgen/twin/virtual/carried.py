"""How many people a twin carries within some SLOs, from a line through several loads.

Near its capacity a fleet is chaotic, so a bisection ends where one or two lucky levels put it. The line uses them all,
and its scatter gives the error. Loads are taken from a fixed ladder, so that two fleets meet the same sessions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate

import numpy as np

from loadgen.analysis.latency.slo import judge
from loadgen.analysis.latency.slo_rules import RuleResult
from loadgen.config.slo import Slo
from loadgen.store.job import Job
from loadgen.twin.virtual.figures import SimulatedCalls
from loadgen.workload.steady import shared_steady_state
from loadgen.workload.workload import Workload

MOST_STRAIN = 2.0  # either way
_RUNG_RATIO = 1.07
_RUNGS = list(accumulate(range(200), lambda people, _: max(people + 1, round(people * _RUNG_RATIO)), initial=1))
_LEAST_CALLS_EACH = 4  # so that each of very many people is seen more than once
_WARMUP_SHARE = 0.1
_MOST_ADDED_RUNGS = 6
_LEAST_ERROR = 0.02
_MOST_ERROR = 0.15
_NOISE_ERRORS = 1.65  # standard errors: a one-sided test at 5%


def level_job(job: Job, workload: Workload, people: int, calls: int) -> Job:
    """`job` for so many people at real pauses, and for long enough to make about so many calls."""
    steady = shared_steady_state(workload, job.seed, math.inf, True)
    duration_s = steady.session_s / steady.calls_per_session * max(_LEAST_CALLS_EACH, calls / people)
    return replace(job, users=people, max_idle_s=None, duration_s=duration_s, warmup_s=_WARMUP_SHARE * duration_s)


def _rule_strain(rule: RuleResult, slo: Slo) -> float:
    if not (rule.samples and slo.allowed_share and (rule.beyond or slo.percentile)):
        return MOST_STRAIN if rule.missed else -MOST_STRAIN
    used = max(0.5, rule.beyond) / rule.samples / slo.allowed_share
    return min(MOST_STRAIN, max(-MOST_STRAIN, math.log(used)))


def rules_of(simulated: SimulatedCalls, slos: list[Slo]) -> list[RuleResult]:
    figures = judge(simulated.calls, slos, simulated.window)
    return figures.rules if figures else []


def strain(simulated: SimulatedCalls, slos: list[Slo]) -> float:
    """For the worst rule, the logarithm of its misses over those that it allows. Below 0, all are met."""
    return MOST_STRAIN if simulated.stop else max(map(_rule_strain, rules_of(simulated, slos), slos))


@dataclass(frozen=True)
class Carried:
    people: float  # 0 if even one misses the SLOs
    error: float  # standard, as a share of that
    is_lower_bound: bool = False  # even the most that were tried meet them

    def differs_from(self, other: "Carried") -> bool:
        """By more than the noise of the simulation."""
        noise = math.hypot(self.error * self.people, other.error * other.people)
        return abs(self.people - other.people) > _NOISE_ERRORS * noise


def _first_strained(is_strained: Callable[[int], bool], start: int, top: int) -> int:
    """A rung that is strained while the one below is not. It is beyond `top` if none was found."""
    met = -1
    missed = top + 1
    rung = start
    stride = 2
    while missed - met > 1:
        if is_strained(rung):
            missed = rung
        else:
            met = rung
        if met >= 0 and missed <= top:
            rung = (met + missed) // 2
        else:
            rung = min(top, met + stride) if met >= 0 else max(0, missed - stride)
        stride *= 2
    return missed


def _crossing(people: np.ndarray, strains: np.ndarray) -> Carried:
    log_people = np.log(people)
    slope, intercept = np.polyfit(log_people, strains, 1)
    if slope <= 0:
        return Carried(float(np.exp(log_people.mean())), _MOST_ERROR)
    scatter = np.std(strains - (slope * log_people + intercept), ddof=2)
    error = scatter / slope / math.sqrt(len(people))
    crossing = np.clip(math.exp(-intercept / slope), people[0], people[-1])
    return Carried(float(crossing), float(np.clip(error, _LEAST_ERROR, _MOST_ERROR)))


def _balanced(strain_at: Callable[[int], float], rungs: list[int], top: int) -> list[int]:
    """With more at one end, until about as many are strained as not. One heavy session may have strained a low rung."""
    for _ in range(_MOST_ADDED_RUNGS):
        excess = sum(1 if strain_at(rung) > 0 else -1 for rung in rungs)
        if excess <= -2 and rungs[-1] < top:
            rungs = [*rungs, rungs[-1] + 1]
        elif excess >= 2 and rungs[0] > 0:
            rungs = [rungs[0] - 1, *rungs]
    return rungs


def people_carried(
    strain_at: Callable[[int, int], float], guess: float, most: int, calls: int, reach: int = 3
) -> Carried:
    """`strain_at` takes the people and the calls of a level. The line rests on `reach` rungs on each side."""
    top = int(np.searchsorted(_RUNGS, most, "right")) - 1
    start = min(top, int(np.searchsorted(_RUNGS, guess)))
    roughly = _first_strained(lambda rung: strain_at(_RUNGS[rung], calls // 4) > 0, start, top)
    at_rung = cache(lambda rung: strain_at(_RUNGS[rung], calls))
    first = _first_strained(lambda rung: at_rung(rung) > 0, min(top, roughly), top)
    if first > top:
        return Carried(_RUNGS[top], 0.0, is_lower_bound=True)
    if first < reach:
        return Carried(_RUNGS[first] - 1, _MOST_ERROR)
    rungs = _balanced(at_rung, list(range(first - reach, min(top + 1, first + reach))), top)
    return _crossing(np.array([_RUNGS[rung] for rung in rungs]), np.array([at_rung(rung) for rung in rungs]))
