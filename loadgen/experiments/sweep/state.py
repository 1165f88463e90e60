"""levels.json: what a sweep has done so far."""

from dataclasses import dataclass, field
from typing import ClassVar

from loadgen.analysis.capacity.answer import LoadUnit
from loadgen.analysis.capacity.level import Affinity, Level
from loadgen.experiments.journal import StoredSettings
from loadgen.store.folder import FORMAT_VERSION
from loadgen.store.records import omitted_if_none
from loadgen.workload.scaling import PromptScaling


@dataclass(frozen=True, kw_only=True)
class StoredSweepDesign:
    """What a resumed sweep must have in common with its start. Its levels and its limits may change."""

    settings: StoredSettings
    unit: LoadUnit
    arms: list[Affinity]


@dataclass(frozen=True, kw_only=True)
class SweepState:
    FILE: ClassVar[str] = "levels.json"
    KIND: ClassVar[str] = "sweep"

    format_version: int = FORMAT_VERSION
    design: StoredSweepDesign
    fit: PromptScaling | None = None  # of the first level, which all the others use
    levels: list[Level] = field(default_factory=list)  # in the order that they ran
    others_calls: int | float | None = omitted_if_none()  # running and waiting in the engines before the first level
