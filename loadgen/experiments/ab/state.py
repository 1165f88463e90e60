"""experiment.json: what an A/B experiment has done so far."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import ClassVar, NamedTuple

from loadgen.analysis.comparison.result import OfferedLoad, PeopleCarried, TimeSpent
from loadgen.experiments.ab.budget.schedule import BudgetPlan, TrialShape
from loadgen.experiments.journal import StoredSettings
from loadgen.store.folder import FORMAT_VERSION
from loadgen.store.records import omitted_if_none
from loadgen.workload.scaling import PromptScaling


class Arm(StrEnum):
    A = "a"  # the base
    B = "b"  # the new one


class TrialId(NamedTuple):
    """One run of an experiment. It is stored as `[pair, arm]`."""

    pair: int  # from 0. The two trials of a pair send the same sessions
    arm: Arm

    def folder(self, experiment: Path) -> Path:
        return experiment / self.arm / f"{self.pair + 1:02d}"


@dataclass(frozen=True, kw_only=True)
class StoredAbDesign:
    """What a resumed experiment must have in common with its start."""

    vary: str | None
    redeploys: bool  # the commands themselves may hold secrets
    arms: dict[Arm, StoredSettings]
    has_budget: bool | None = omitted_if_none()  # its amount may change


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    """What a comparison holds beyond its trials, so that `report` can rebuild it."""

    tolerance: dict[str, float]
    prediction: PeopleCarried | None
    load: OfferedLoad | None = None  # the user's own, which a budget's traffic stood for
    time: TimeSpent | None = None


@dataclass(frozen=True, kw_only=True)
class AbState:
    FILE: ClassVar[str] = "experiment.json"
    KIND: ClassVar[str] = "experiment"

    format_version: int = FORMAT_VERSION
    design: StoredAbDesign
    fit: PromptScaling | None = None  # of the first trial, which all the others use
    proof: str | None = None  # under --vary affinity, the sentence that says how affinity was seen to work
    done: list[TrialId] = field(default_factory=list)  # in the order that they ran
    budget_plan: BudgetPlan | None = omitted_if_none()
    planned_shapes: list[TrialShape] | None = omitted_if_none()  # with a budget, of each pair that was begun
    conclusion: Conclusion | None = omitted_if_none()

    @property
    def shapes(self) -> list[TrialShape]:
        return self.planned_shapes or []

    def trials_of(self, arm: Arm) -> int:
        return sum(trial.arm is arm for trial in self.done)

    @property
    def finished_pairs(self) -> int:
        return min(map(self.trials_of, Arm))

    @property
    def has_unpaired_base_trials(self) -> bool:
        return self.trials_of(Arm.A) > self.finished_pairs
