"""Choosing the discrete settings: the form of the costs, and scheduler settings that nothing showed.

Each alternative is fitted too, and is taken only if it does clearly better on the evidence that was held out.
"""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from loadgen.twin.file import COSTS, HeldOutError
from loadgen.twin.fitting.evidence import Evidence, held_out_error
from loadgen.twin.fitting.solver import fit_costs, typical_cost
from loadgen.twin.settings import CostForm, FleetSettings

Alternative = dict[str, Any]  # settings in place of the best so far

ALTERNATIVES: list[Alternative] = [  # that every fit tries
    {"async_scheduling": True},
    {"cost_form": CostForm.OVERLAPPED, "overlap": 1.3},
    {"cost_form": CostForm.OVERLAPPED, "overlap": 2.0},
    {"cost_form": CostForm.EXPERTS},
    {"cost_form": CostForm.PADDED},
]
_FIRST_ROUNDS = 12
_ALTERNATIVE_ROUNDS = 3
_LAST_ROUNDS = 3
_CLEARLY_BETTER = 0.9  # of the misfit so far


@dataclass(frozen=True)
class BestFit:
    settings: FleetSettings  # fitted to all the evidence
    uncertainty: dict[str, float]
    held_out: HeldOutError  # of the same form, before the held-out evidence was added


def _free_costs(settings: FleetSettings, fixed: Collection[str]) -> list[str]:
    has_experts = settings.cost_form is CostForm.EXPERTS
    return [name for name in COSTS if name not in fixed and (has_experts or name != "experts_s")]


def _with(settings: FleetSettings, alternative: Alternative) -> FleetSettings:
    changed = settings.model_copy(update=alternative)
    if changed.cost_form is not CostForm.EXPERTS:
        return changed.model_copy(update={"experts_s": 0.0})
    return changed.model_copy(update={"experts_s": changed.experts_s or typical_cost("experts_s", vars(changed)) / 2})


def best_fit(
    evidence: Sequence[Evidence],
    start: FleetSettings,
    alternatives: Sequence[Alternative],
    fixed: Collection[str] = (),
    deadline: float = math.inf,
    on_try: Callable[[int], None] = lambda _: None,
) -> BestFit:
    """`fixed` names settings to leave as they are. Past the monotonic `deadline`, no further alternative is tried."""
    start = _with(start, {})
    best = fit_costs(evidence, start, _free_costs(start, fixed), _FIRST_ROUNDS, hold_out=True)
    for number, alternative in enumerate(alternatives, 1):
        if best.held_out_misfit is None or time.monotonic() > deadline:
            break
        if any(name in fixed for name in alternative):
            continue
        on_try(number)
        settings = _with(best.settings, alternative)
        fitted = fit_costs(evidence, settings, _free_costs(settings, fixed), _ALTERNATIVE_ROUNDS, hold_out=True)
        if (fitted.held_out_misfit or math.inf) < _CLEARLY_BETTER * best.held_out_misfit:
            best = fitted
    final = fit_costs(evidence, best.settings, _free_costs(best.settings, fixed), _LAST_ROUNDS)
    return BestFit(final.settings, final.uncertainty, held_out_error(evidence, best.settings))
