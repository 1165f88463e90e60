"""A recommendation in sentences and tables."""

from loadgen.config.slo_metrics.kinds import MetricUnit
from loadgen.report import words
from loadgen.report.layout import Fact, Table
from loadgen.report.sweep.text import RAN_OUT
from loadgen.report.words import ABSENT, counted, plain, seconds, share
from loadgen.sizing.recommendation import (
    HOURS_A_MONTH,
    WORKING_HOURS_A_MONTH,
    Effect,
    LeverName,
    LeverWorth,
    Recommendation,
    SizedFleet,
)
from loadgen.store.prediction import MainFigures

_LATENCY_COLUMNS = ("TTFT p50", "TTFT p90", "TPOT p90", "Hit rate")


def money(amount: float | None) -> str:
    return ABSENT if amount is None else f"{amount:,.0f}"


def in_unit(value: float | None, unit: MetricUnit) -> str:
    if unit == MetricUnit.TOKENS_PER_S and value is not None:
        return f"{words.number(value)} tokens/s"
    return share(value) if unit == MetricUnit.SHARE else seconds(value)


def _people(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def title(result: Recommendation) -> str:
    found = counted(result.recommended.gpus, "GPU") if result.recommended else "No fleet meets the SLOs"
    return plain(words.title(f"{found} for {_people(result.people)} on {result.workload}", True, predicted=True))


def _layout(fleet: SizedFleet) -> str:
    spares = f", and {counted(fleet.spare_replicas, 'spare')}" if fleet.spare_replicas else ""
    return f"{counted(fleet.replicas, 'replica')} of {counted(fleet.tensor_parallel, 'GPU')} each{spares}"


def _cost(fleet: SizedFleet, people: int) -> str:
    if fleet.monthly_cost is None:
        return "Give --gpu-hour-price for its cost."
    each = fleet.monthly_cost / people
    return f"It costs {money(fleet.monthly_cost)} a month at your prices, or {words.number(each)} for each person."


def _against_baseline(result: Recommendation, fleet: SizedFleet) -> list[str]:
    titles = [worth.title for worth in result.levers if worth.recommended]
    if not result.levers:
        return ["It has the twin's own settings, since no lever was tried."]
    if not titles:
        return ["It has the twin's own settings. No lever saves a GPU by more than the noise of the simulation."]
    needs = f"It needs these changes: {'; '.join(titles)}."
    baseline = result.baseline
    if not baseline:
        return [needs, "Without any, no fleet meets the SLOs.", *result.unmet]
    more = ""
    if baseline.monthly_cost is not None and fleet.monthly_cost is not None:
        more = f", at {money(baseline.monthly_cost - fleet.monthly_cost)} a month more"
    return [needs, f"Without them it takes {counted(baseline.gpus, 'GPU')}{more}."]


def _carries(fleet: SizedFleet) -> str:
    about = "at least" if fleet.people_carried_is_lower_bound else "about"
    return f"{about} {fleet.people_carried:,}"


def answer(result: Recommendation) -> list[str]:
    fleet = result.recommended
    if not fleet:
        return list(map(plain, [*result.unmet, "No lever, and no combination that was tried, changes that."]))
    limit = fleet.runs_out_first
    reached = [f"{each.slo} with {in_unit(each.value, each.unit)}" for each in fleet.slo_values]
    sentences = [
        f"The cheapest fleet has {_layout(fleet)}.",
        f"It meets {', and '.join(reached)}.",
        _cost(fleet, result.people),
        *_against_baseline(result, fleet),
        f"With no spare in use it carries {_carries(fleet)} people, which is {fleet.headroom:.0%} of headroom.",
        f"Beyond that, {words.lower_first(RAN_OUT[limit.resource])}: {limit.evidence}.",
    ]
    if LeverName.FP8_KV in fleet.levers:
        sentences.append("An FP8 cache can change the model's answers, so run your own evaluation first.")
    return list(map(plain, sentences))


def _latency(figures: MainFigures[float | None] | None) -> list[str]:
    if not figures:
        return [""] * len(_LATENCY_COLUMNS)
    times = (figures.ttft_p50_s, figures.ttft_p90_s, figures.tpot_p90_s)
    return [*map(seconds, times), share(figures.hit_rate, 0)]


def _fleet_cells(fleet: SizedFleet) -> list[str]:
    costs = [money(fleet.monthly_cost), money(fleet.monthly_kwh)]
    return [str(fleet.gpus), *costs, _carries(fleet), *_latency(fleet.figures)]


def fleets(result: Recommendation) -> Table:
    named = {"Recommended": result.recommended, "The twin's own settings": result.baseline}
    rows = [[name, *_fleet_cells(fleet)] for name, fleet in named.items() if fleet]
    return Table(("", "GPUs", "A month", "kWh a month", "People", *_LATENCY_COLUMNS), rows)


def _saved_alone(worth: LeverWorth) -> str:
    if worth.effect is Effect.MAKES_POSSIBLE:
        return f"works on {worth.gpus}"
    if worth.gpus_saved is None:
        return "needed" if worth.effect is Effect.IN_USE and worth.figures else ABSENT
    return f"{worth.gpus_saved} (noise)" if worth.effect is Effect.WITHIN_NOISE else str(worth.gpus_saved)


def _saved_together(worth: LeverWorth) -> str:
    if not worth.recommended:
        return ""
    return "needed" if worth.gpus_saved_in_combination is None else str(worth.gpus_saved_in_combination)


def _lever_row(worth: LeverWorth) -> list[str]:
    setting = "in use" if worth.effect is Effect.IN_USE else worth.setting
    name = worth.title if setting == "on" else f"{worth.title}: {setting}"
    savings = [_saved_alone(worth), money(worth.monthly_saving), _saved_together(worth)]
    return [name, *savings, *_latency(worth.figures), worth.basis]


def levers(result: Recommendation) -> Table:
    tried = [worth for worth in result.levers if worth.effect is not Effect.NOT_APPLICABLE]
    tried.sort(key=lambda worth: (not worth.recommended, -(worth.gpus_saved or 0)))
    columns = ("Lever", "GPUs saved", "A month", "Together", *_LATENCY_COLUMNS, "Rests on")
    return Table(columns, list(map(_lever_row, tried)))


def lever_notes(result: Recommendation) -> list[str]:
    if not result.levers:
        return []
    notes = [
        "GPUs saved is for the lever alone. Together is what the recommendation would need more without it.",
        "Latencies are of all calls, on the twin's own settings with that lever turned on, or off if it is in use.",
    ]
    unused = [worth for worth in result.levers if worth.effect is Effect.NOT_APPLICABLE]
    return notes + [f"Not tried: {words.lower_first(worth.title)}, since {worth.setting}." for worth in unused]


def bases(result: Recommendation) -> list[Fact]:
    return [Fact(worth.title, worth.rests_on) for worth in result.levers if worth.effect is not Effect.NOT_APPLICABLE]


def setup(result: Recommendation) -> list[Fact]:
    steps = result.instructions
    if not steps:
        return []
    by_label = {"vLLM": steps.vllm, "Gateway": steps.gateway, "Clients": steps.clients, "Confirm it": steps.confirm}
    return [Fact(label, plain(line)) for label, lines in by_label.items() for line in lines]


def notes(result: Recommendation) -> list[str]:
    month = f"A month has {HOURS_A_MONTH} hours, of which the team works {WORKING_HOURS_A_MONTH}."
    return list(map(plain, [*result.notes, f"The twin is {result.twin}. {result.twin_source}", month]))
