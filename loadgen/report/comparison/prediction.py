"""What the twins of a comparison predict, in words. Each sentence says that it is a prediction."""

from loadgen.analysis.comparison.result import Comparison, GpusSaved, PeopleCarried


def _people(count: int) -> str:
    return {0: "nobody", 1: "1 person"}.get(count, f"{count:,} people")


def _gpus(saved: GpusSaved) -> str:
    money = (
        "" if saved.monthly_cost is None else f", or {abs(saved.monthly_cost):,.0f} a month at your --gpu-hour-price"
    )
    if saved.gpus >= 0:
        without = f"{saved.of_gpus + saved.gpus:g} GPUs would do the work of these {saved.of_gpus}"
        gpus = "1 GPU" if saved.gpus == 1 else f"{saved.gpus:g} GPUs"
        return f"affinity saves {gpus}{money}. Without it, {without}."
    return f"affinity wastes {-saved.gpus:g} of the fleet's {saved.of_gpus} GPUs{money}."


def _carried(carried: PeopleCarried, base: int, varies_affinity: bool) -> str:
    within = f"within {' and '.join(carried.slos)}"
    if carried.new is None:
        return f"the base would carry {_people(base)} {within}, and the new arm's costs are the same."
    if carried.within_noise:
        either = "with affinity or without" if varies_affinity else "on either arm"
        return f"this fleet would carry about {_people(base)} {either}, {within}."
    if varies_affinity:
        return f"this fleet would carry {_people(carried.new)} with affinity and {base:,} without, {within}."
    return f"this fleet would carry {_people(carried.new)} where it carried {base:,}, {within}."


def sentences(comparison: Comparison) -> list[str]:
    carried = comparison.prediction
    if not carried or carried.base is None:
        return []
    if not (carried.base or carried.new):
        return [f"Predicted: not even one person would be served within {' and '.join(carried.slos)}. Give your --slo."]
    predicted = [_carried(carried, carried.base, bool(comparison.affinity))]
    if carried.gpus_saved:
        predicted.append(_gpus(carried.gpus_saved))
    return [f"Predicted: {sentence}" for sentence in predicted]


def notes(comparison: Comparison) -> list[str]:
    carried = comparison.prediction
    if not carried:
        return []
    if carried.why_unknown:
        return [f"The people that the fleet carries were not predicted: {carried.why_unknown}."]
    assumed = f" It assumes that {', and that '.join(carried.assumed)}." if carried.assumed else ""
    return [f"The prediction is from a twin of each arm, at real pauses. Allow 10% either way.{assumed}"]
