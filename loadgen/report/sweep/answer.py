"""What a sweep's reports open with: how many people the fleet carries, at what cost, and what stops it there."""

from dataclasses import dataclass

from loadgen.analysis.capacity.answer import AffinityEffect, AffinityVerdict, ArmCapacity, LoadUnit, SweepAnswer
from loadgen.analysis.capacity.level import Level, final_levels
from loadgen.analysis.capacity.search import can_narrow
from loadgen.report import sentences, slos, words
from loadgen.report.layout import Answer, Tone, Topic
from loadgen.report.limits import REMEDIES, what_runs_out
from loadgen.report.sweep.text import UNITS, between
from loadgen.report.words import money, number, seconds

_EFFECTS = {
    AffinityVerdict.GAIN: "Session affinity is a gain.",
    AffinityVerdict.LOSS: "Session affinity is a loss.",
    AffinityVerdict.NO_CLEAR_DIFFERENCE: "Session affinity makes no clear difference.",
    None: "These levels do not show what session affinity does.",
}


@dataclass(frozen=True)
class _Arm:
    capacity: ArmCapacity
    levels: list[Level]
    opening: str  # of a sentence, where there are two arms

    @property
    def best_levels(self) -> list[Level]:
        """Those at the highest load that met the SLOs."""
        return [level for level in self.levels if level.load == self.capacity.capacity.low]

    @property
    def fault(self) -> str | None:
        """A clause: what went wrong at that load, although it met the SLOs."""
        return next((level.reservation for level in self.best_levels if level.reservation), None)

    def says(self, clause: str) -> str:
        return words.sentence(self.opening + clause)


def _arms(sweep: SweepAnswer) -> list[_Arm]:
    if not sweep.affinity:
        return [_Arm(sweep.first_arm, [level for level in sweep.levels if not level.lengthened], "")]
    return [
        _Arm(capacity, final_levels(sweep.levels, setting), f"with affinity {setting}, ")
        for setting, capacity in sweep.affinity.arms.items()
    ]


def _load(load: float, sweep: SweepAnswer) -> str:
    return words.counted(load, "user") if sweep.unit is LoadUnit.USERS else f"{number(load)} {UNITS[sweep.unit]}"


def _one_user_misses(arm: _Arm, sweep: SweepAnswer) -> bool:
    return arm.capacity.capacity.high == 1 and sweep.unit is LoadUnit.USERS


def _carries(arm: _Arm, sweep: SweepAnswer) -> str:
    ends = arm.capacity.capacity
    fleet = "the simulated fleet" if sweep.simulated else "the fleet"
    if _one_user_misses(arm, sweep):
        return arm.says(f"{fleet} misses its targets with even one user")
    if not ends.low:
        if ends.high:
            return arm.says(f"{fleet} misses its targets at {_load(ends.high, sweep)}, and no lower load met them")
        return arm.says(f"no level showed what {fleet} carries")
    if sweep.why_not_people or not arm.capacity.people.low:
        amount = _load(ends.low, sweep)
    else:
        estimated = "" if arm.capacity.people == ends else "an estimated "
        amount = estimated + words.people(arm.capacity.people.low)
    if sweep.upper_bound:
        return arm.says(f"{fleet} carried {amount} under a lighter load than the real one")
    if arm.fault:
        return arm.says(f"{fleet} met its targets with {amount}, but with a fault")
    return arm.says(f"{fleet} carries {amount}" if ends.high else f"{fleet} carries at least {amount}")


def _affinity_effect(effect: AffinityEffect) -> list[str]:
    lines = [_EFFECTS[effect.verdict]]
    if effect.low and effect.high:
        lines.append(f"It gives {effect.low:.2f} to {effect.high:.2f} times the capacity.")
    return lines


def _people(arm: _Arm, sweep: SweepAnswer) -> list[str]:
    capacity = arm.capacity
    ends = capacity.capacity
    if not ends.low:
        return []
    missed = f", and missed them at {number(ends.high)}" if ends.high else ""
    lines = [arm.says(f"it met the targets at {_load(ends.low, sweep)}{missed}")]
    if sweep.why_not_people:
        return [*lines, f"Those are not people, because {sweep.why_not_people}."]
    if not sweep.gpus:
        return [*lines, "Give --gpus to get the people for each GPU."]
    if sweep.gpus > 1:
        lines.append(f"That is {between(capacity.people_per_gpu)} people for each of its {sweep.gpus} GPUs.")
    return lines


def _waiting(arm: _Arm, sweep: SweepAnswer) -> list[str]:
    timed = [level for level in arm.best_levels if level.ttft_p50_s]
    if not timed:
        return []
    level = max(timed, key=lambda level: level.ttft_max_s or 0)
    within = sentences.median_and_tail(level.ttft_p50_s, level.ttft_p90_s, level.ttft_p95_s)
    usual = f"at {_load(level.load, sweep)}, half of the first tokens came {within}"
    return [arm.says(usual), *([f"The longest wait was {seconds(level.ttft_max_s)}."] if level.ttft_max_s else [])]


def _cost(arms: list[_Arm], sweep: SweepAnswer) -> list[str]:
    prices = sweep.prices
    if prices.gpu_hour_price is None and prices.kwh_price is None:
        return [sentences.NO_PRICE]
    lines = []
    for arm in arms:
        capacity = arm.capacity
        if capacity.monthly_cost is None:
            return ["It is not known, because the GPUs were not sampled (--gpu) or counted (--gpus)."]
        amount = f"the fleet costs {money(capacity.monthly_cost, sweep.currency)} a month"
        if capacity.monthly_cost_per_person is not None:
            bound = "at least " if sweep.upper_bound else ""
            amount += f", or {bound}{money(capacity.monthly_cost_per_person, sweep.currency)} for each developer"
        lines.append(arm.says(amount))
    return lines + sentences.cost_basis(sweep.gpus, prices.gpu_hour_price, prices.kwh_price, sweep.currency)


def _problems(arm: _Arm, sweep: SweepAnswer) -> list[str]:
    capacity = arm.capacity
    low = capacity.capacity.low
    lines = [arm.says(f"at {_load(low, sweep)}, {arm.fault}")] if low and arm.fault else []
    if high := capacity.capacity.high:
        lines.append(arm.says(f"at {_load(high, sweep)} it missed: {capacity.missed}"))
        lines += what_runs_out(capacity.limit, capacity.evidence)
    return lines


def _certainty(arms: list[_Arm], sweep: SweepAnswer) -> list[str]:
    lines = [f"This is an upper bound, because {why}." for why in sweep.upper_bound_reasons]
    for arm in arms:
        capacity = arm.capacity
        ends = capacity.capacity
        if ends.low:
            lines.append(arm.says("a repeat confirmed it" if capacity.confirmed else "no repeat confirmed it"))
        if not ends.high:
            lines.append(arm.says("no level missed the targets, so the limit was not found"))
        elif ends.low and can_narrow(ends.low, ends.high, whole=sweep.unit is LoadUnit.USERS):
            lines.append(arm.says("the search ended before it had narrowed the range, so the limit may be well higher"))
        lines += [
            arm.says(f"the level of {_load(each.load, sweep)} could not be judged: {each.why}")
            for each in capacity.unsettled
        ]
    if prediction := sweep.prediction:
        for setting, loads in prediction.capacity_ranges.items():
            which = f" with affinity {setting}" if sweep.affinity else ""
            lines.append(f"With other seeds and costs, the prediction{which} is {between(loads)} {UNITS[sweep.unit]}.")
    lines += sentences.how_real(sweep.simulated, sweep.prediction is not None)
    return [*lines, sentences.READ_THE_NOTES] if prediction and prediction.warnings else lines


def _next_steps(arm: _Arm, sweep: SweepAnswer) -> list[str]:
    ends = arm.capacity.capacity
    if sweep.stopped:
        return ["Add --resume to go on."]
    if _one_user_misses(arm, sweep):
        return ["Loosen the targets, or use a faster fleet."]
    if ends.low and arm.fault:
        return [f"Fix that fault, and sweep again before you plan for {_load(ends.low, sweep)}."]
    if not ends.high:
        return [
            "Deal with the levels that could not be judged."
            if arm.capacity.unsettled
            else "Sweep again from a higher load."
        ]
    remedy = REMEDIES[arm.capacity.limit]
    if not ends.low:
        return [remedy, "Or sweep again from a lower load."]
    return [arm.says(f"plan for no more than {_load(ends.low, sweep)}"), f"To carry more: {words.lower_first(remedy)}"]


def answer(sweep: SweepAnswer) -> Answer:
    arms = _arms(sweep)
    verdict = [words.sentence(f"The sweep stopped: {sweep.stopped}")] if sweep.stopped else []
    verdict += [_carries(arm, sweep) for arm in arms]
    effect = _affinity_effect(sweep.affinity) if sweep.affinity else []
    topics = {
        Topic.PEOPLE: [*effect, *(line for arm in arms for line in _people(arm, sweep))],
        Topic.TARGETS: slos.targets(sweep.slos),
        Topic.WAITING: [line for arm in arms for line in _waiting(arm, sweep)],
        Topic.COST: _cost(arms, sweep),
        Topic.PROBLEM: [line for arm in arms for line in _problems(arm, sweep)],
        Topic.CERTAINTY: _certainty(arms, sweep),
        Topic.NEXT: _next_steps(arms[0], sweep),
    }
    ends = sweep.first_arm.capacity
    is_settled = ends.low and ends.high and not (sweep.stopped or sweep.upper_bound or arms[0].fault)
    return Answer(verdict, Tone.GOOD if is_settled else Tone.NEUTRAL, topics)
