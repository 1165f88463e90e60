"""The resolved plan of one run: what the drive is told to do. It is stored in run.json, and holds no secret."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any, Self

from loadgen.protocols.chat import Dialect
from loadgen.store.traits import ProbedTraits
from loadgen.workload.scaling import PromptScaling

STREAMS_PER_WORKER = 256


@dataclass(frozen=True)
class CalibrationPlan:
    """How far the decode-only calibration should reach, over the whole fleet."""

    budget_s: float
    replicas: int
    streams: int
    context_tokens: int
    total_tokens: int
    rest: bool  # begin with a pause, which shows the GPUs' idle power


@dataclass(frozen=True)
class Job:
    workload: dict[str, Any]
    seed: int
    salt: str
    epoch: float  # Unix time of 0 on the run's clock
    fit: PromptScaling
    dialect: Dialect
    headers: dict[str, str]  # our own; the user's travel with the Endpoint
    users: int | None
    rate: float | None
    sessions: int | None
    workers: int
    warmup_s: float
    duration_s: float | None
    drain_s: float
    timeout_s: float
    max_idle_s: float | None
    affinity: bool
    session_header: str
    replica_header: str
    token_budget: int | None
    max_failure_rate: float
    calibration: CalibrationPlan | None = None
    speed: float | None = None  # of a replay, whose sessions start on their own clock
    stop_at_cooldown: bool = False
    traits: ProbedTraits = field(default_factory=ProbedTraits)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        fit = PromptScaling.from_dict(data["fit"])
        calibration = CalibrationPlan(**data["calibration"]) if data.get("calibration") else None
        traits = ProbedTraits.from_dict(data.get("traits", {}))
        return replace(cls(**data), fit=fit, dialect=Dialect(**data["dialect"]), calibration=calibration, traits=traits)

    @property
    def mirrored(self) -> bool:
        """The calls were real users', so we planned and built none of their prompts."""
        return "mirror" in self.workload

    @property
    def idle_cap_s(self) -> float:
        return math.inf if self.max_idle_s is None else self.max_idle_s


class Clock:
    """Seconds since the run's epoch. It is monotonic, and agrees between processes."""

    def __init__(self, epoch: float) -> None:
        self.origin = time.monotonic() - (time.time() - epoch)

    def __call__(self) -> float:
        return time.monotonic() - self.origin
