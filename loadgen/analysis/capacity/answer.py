"""sweep.json: the capacity that a sweep's levels show."""

from typing import Any

from loadgen.analysis.capacity.search import MISSED, Tried, bracket
from loadgen.store.folder import FORMAT_VERSION

Level = dict[str, Any]


def standing(levels: list[Level], arm: str) -> list[Level]:
    """An arm's levels, without those that were then run for longer."""
    return [level for level in levels if level["arm"] == arm and not level["lengthened"]]


def tried(levels: list[Level]) -> Tried:
    return [(level["load"], level["verdict"]) for level in levels]


def _times(ends: dict[str, float | None], factor: float | None) -> dict[str, float | None]:
    return {end: value * factor if value and factor else None for end, value in ends.items()}


def _arm(levels: list[Level], gpus: int | None) -> dict[str, Any]:
    found = bracket(tried(levels))
    ends = {"low": found.low, "high": found.high}
    stands_for = {level["load"]: level["people"] for level in levels}
    people = {end: stands_for.get(load) for end, load in ends.items()}
    first = next((level for level in levels if level["load"] == found.high and level["verdict"] == MISSED), {})
    unsettled = [level for level in levels if (found.low or 0) < level["load"] < (found.high or 1e18)]
    return {
        "capacity": ends,
        "confirmed": found.confirmed,
        "people": people,
        "people_per_gpu": _times(people, gpus and 1 / gpus),
        "missed": first.get("why"),
        "limit": first.get("limit"),
        "evidence": first.get("evidence"),
        "unsettled": [{name: level[name] for name in ("load", "why")} for level in unsettled],
    }


def _gain(on: dict[str, Any], off: dict[str, Any]) -> dict[str, Any]:
    """A gain or a loss is claimed only where the two ranges do not overlap."""
    (on_low, on_high), (off_low, off_high) = on["capacity"].values(), off["capacity"].values()
    gain, loss = on_low and off_high and on_low >= off_high, off_low and on_high and off_low >= on_high
    bounded = all((on_low, on_high, off_low, off_high))
    return {
        "verdict": "gain" if gain else "loss" if loss else "no_clear_difference" if bounded else None,
        "low": on_low / off_high if on_low and off_high else None,
        "high": on_high / off_low if on_high and off_low else None,
    }


def answer(levels: list[Level], plan: dict[str, Any], stopped: str | None) -> dict[str, Any]:
    """With --vary affinity, the top of it is the capacity with affinity."""
    gpus = plan["gpus"] or max((level["gpus"] or 0 for level in levels), default=0) or None
    arms = {arm: _arm(standing(levels, arm), gpus) for arm in plan["arms"]}
    bounds = ["pauses were capped, which keeps sessions in the cache"] * plan["capped"]
    bounds += [f"every length was scaled by {levels[0]['scale']:g}"] if levels and levels[0]["scale"] < 1 else []
    return {
        "format_version": FORMAT_VERSION,
        "simulated": any(level["simulated"] for level in levels),
        **{name: plan[name] for name in ("workload", "unit", "slos", "command")},
        **arms[plan["arms"][0]],
        "gpus": gpus,
        "upper_bound": bool(bounds),
        "upper_bound_reasons": bounds,
        "stopped": stopped,
        "affinity": arms | _gain(arms["on"], arms["off"]) if len(arms) > 1 else None,
        "levels": levels,
    }
