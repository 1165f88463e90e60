"""What `loadgen twin` has to tell: the twin, and how it did on a load that it was not fitted to."""

from dataclasses import dataclass, field
from typing import Any

from loadgen.store.prediction import MainFigures
from loadgen.twin.file import Twin

UNCERTAIN = 0.25  # a cost whose uncertainty is above this is mostly a typical value


@dataclass(frozen=True)
class Check:
    """A load that the twin was not fitted to."""

    users: int
    calls: int  # that succeeded in its window
    median_prompt_tokens: float
    measured: MainFigures[float | None]
    predicted: MainFigures[float | None]


@dataclass(frozen=True, kw_only=True)
class FitResult:
    twin: Twin
    file: str
    records: str | None = None  # the folder of the runs that were sent
    check: Check | None = None
    why_unchecked: str | None = None  # where a check was meant to follow
    saturated_host_cpu_share: float | None = None  # where the target is on loopback, and no CPU was spare
    pools: list["FitResult"] = field(default_factory=list)  # the twins of the other models in the records
    models_left_out: dict[str, str] = field(default_factory=dict)  # those that could not be fitted, and why

    @property
    def uncertain_costs(self) -> list[str]:
        return [cost for cost, spread in self.twin.uncertainty.items() if spread > UNCERTAIN]

    def stored_form(self) -> dict[str, Any]:
        return vars(self) | {"twin": self.twin.model_dump(mode="json"), "uncertain_costs": self.uncertain_costs}
