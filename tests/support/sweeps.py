"""A sweep's levels and answer, made by hand."""

import json
from dataclasses import replace

from pydantic import TypeAdapter

from loadgen.analysis.capacity.answer import LoadUnit, SweepPlan, sweep_answer
from loadgen.analysis.capacity.level import Affinity, Level
from loadgen.analysis.capacity.search import LevelVerdict
from support.command import FIXTURES


def read_levels(stored):
    """As the journal reads them."""
    return TypeAdapter(list[Level]).validate_python(stored)


_RELEASED_LEVEL = read_levels(json.loads((FIXTURES / "released/sweep/levels.json").read_text())["levels"])[0]
_PLAN = SweepPlan(
    workload="chat",
    unit=LoadUnit.USERS,
    slos=["ttft.p50<1s"],
    arms=[Affinity.ON],
    command="loadgen sweep chat",
    gpus=None,
    pauses_capped=False,
)


def level(load, verdict, **changes):
    why = "" if verdict == "met" else "ttft.p50<1s"
    values = {"load": load, "people": float(load), "verdict": LevelVerdict(verdict), "why": why, "simulated": False}
    return replace(_RELEASED_LEVEL, **values | changes)


def answer(levels, stopped=None, **plan):
    return sweep_answer(levels, replace(_PLAN, **plan), stopped)
