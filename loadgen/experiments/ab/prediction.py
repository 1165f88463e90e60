"""What a comparison means at real pauses: how many people a twin of each arm carries."""

import math
from dataclasses import replace
from functools import partial

from loadgen.analysis.comparison.arms import BothArms, by_arm
from loadgen.analysis.comparison.metric import Verdict
from loadgen.analysis.comparison.result import Comparison, GpusSaved, PeopleCarried
from loadgen.analysis.comparison.trial import Trial
from loadgen.analysis.gpu.roles import GpuRole
from loadgen.config.settings import Settings
from loadgen.config.slo import parse_slos
from loadgen.experiments.ab.design import AbDesign
from loadgen.experiments.ab.outlook import rough_job
from loadgen.experiments.ab.state import Arm
from loadgen.experiments.plan import LoadPlan
from loadgen.experiments.simulator import chosen_twin
from loadgen.store.job import Job
from loadgen.store.records import Unknown
from loadgen.twin.fitting.rough import RoughTwin, twin_of_costs
from loadgen.twin.settings import FleetSettings
from loadgen.twin.virtual.capacity import CapacitySearch
from loadgen.twin.virtual.repeats import Variant
from loadgen.workload.steady import shared_steady_state

DEFAULT_SLOS = ["ttft.p90<5s", "interactivity.p10>20"]
HOURS_A_MONTH = 730
_SEARCHES = ((300, 1.5), (3000, 1.04))  # a rough one, then a close one: the calls of a level, and the resolution
_LEAST_CALLS_EACH = 4  # so that each of very many people is seen more than once
_MOST_PEOPLE = 2000


def _twin(settings: Settings, trials: list[Trial]) -> RoughTwin | Unknown:
    if settings.twin:
        return RoughTwin(chosen_twin(settings).fleet, [])
    records = [trial.costs for trial in trials if trial.costs]
    if not records:
        return Unknown("no trial measured the engine's costs")
    return twin_of_costs(records, trials[0].metadata.job.fit.window)


def _people(
    plan: LoadPlan, fleet: FleetSettings, affinity: bool, guess: float, slos: list[str], deadline: float
) -> int:
    job = replace(rough_job(plan, fleet), max_idle_s=None, affinity=affinity, cost_rounds=None)
    steady = shared_steady_state(plan.workload, job.seed, math.inf, True)
    s_between_calls = steady.session_s / steady.calls_per_session

    def job_at(calls: int, people: float) -> Job:
        duration_s = s_between_calls * max(_LEAST_CALLS_EACH, calls / people)
        return replace(job, users=int(people), duration_s=duration_s, warmup_s=duration_s / 10, max_failure_rate=0.5)

    rules = parse_slos(slos, [profile.name for profile in plan.workload.classes])
    people = min(_MOST_PEOPLE, round(guess))
    for calls, resolution in _SEARCHES:
        search = CapacitySearch(partial(job_at, calls), plan.workload, rules, True, _MOST_PEOPLE, resolution, deadline)
        people = int(search.run(Variant(job.seed, fleet), max(1, people)).low or 0)
    return people


def _gpus(design: AbDesign, trial: Trial, fleet: FleetSettings) -> int | None:
    sampled = sum(gpu.role == GpuRole.SERVING for gpu in trial.summary.gpus)
    return design.options.gpus or sampled or (fleet.gpus_per_replica or 0) * fleet.engines or None


def _with_gpus_saved(carried: PeopleCarried, gpus: int | None, replicas: int, price: float | None) -> PeopleCarried:
    """People are taken to grow in step with the GPUs."""
    if not (carried.base and carried.new):
        return carried
    assumed = carried.assumed if gpus else [*carried.assumed, "each replica has one GPU (--gpus)"]
    gpus = gpus or replicas
    saved = round(gpus * (carried.new / carried.base - 1), 1)
    monthly_cost = None if price is None else round(saved * price * HOURS_A_MONTH, 2)
    return replace(carried, gpus_saved=GpusSaved(gpus=saved, of_gpus=gpus, monthly_cost=monthly_cost), assumed=assumed)


def _nothing_moved(comparison: Comparison) -> bool:
    is_better = any(metric.better for metric in comparison.gating.values())
    return comparison.verdict == Verdict.PASS and not is_better and not comparison.affinity


def predict_people(
    design: AbDesign, plan: LoadPlan, comparison: Comparison, deadline: float = math.inf
) -> PeopleCarried:
    """`plan` is of the user's own load. The `deadline` is in monotonic time."""
    slos = plan.settings.slo or DEFAULT_SLOS
    trials = by_arm(comparison.pairs)
    settings = BothArms(design.arms[Arm.A], design.arms[Arm.B])
    new = _twin(settings.new, trials.new)
    base = new if design.options.vary else _twin(settings.base, trials.base)
    if isinstance(base, Unknown) or isinstance(new, Unknown):
        unknown = next(twin for twin in (base, new) if isinstance(twin, Unknown))
        return PeopleCarried(slos=slos, why_unknown=unknown.reason)

    plan = replace(plan, scaling=trials.base[0].metadata.job.fit)
    try:
        base_people = _people(plan, base.fleet, settings.base.affinity, plan.estimate.open_sessions, slos, deadline)
        new_people = None
        if not _nothing_moved(comparison):
            new_people = _people(plan, new.fleet, settings.new.affinity, base_people, slos, deadline)
    except TimeoutError:
        return PeopleCarried(slos=slos, why_unknown="the budget had no time left for it")
    if _MOST_PEOPLE in (base_people, new_people):
        return PeopleCarried(slos=slos, why_unknown=f"it is more than {_MOST_PEOPLE:,}, where the search stops")
    assumed = list(dict.fromkeys(base.assumed + new.assumed))
    carried = PeopleCarried(slos=slos, base=base_people, new=new_people, assumed=assumed)
    if not design.options.vary:
        return carried
    gpus = _gpus(design, trials.new[0], new.fleet)
    return _with_gpus_saved(carried, gpus, new.fleet.engines, settings.new.gpu_hour_price)
