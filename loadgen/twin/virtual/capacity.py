"""The highest load that a twin carries within some SLOs. It is a sweep's search, without the folders and reports."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from loadgen.analysis.capacity.search import Bracket, LevelVerdict, bracket, next_load
from loadgen.config.slo import Slo
from loadgen.store.job import Job
from loadgen.twin.virtual.figures import simulate
from loadgen.twin.virtual.repeats import Variant, meets_slos
from loadgen.workload.workload import Workload

_MAX_LEVELS = 12
_FIRST_STEP = 1.2  # from a good guess, doubling would waste levels
_VERDICTS = {True: LevelVerdict.MET, False: LevelVerdict.MISSED, None: LevelVerdict.TOO_FEW_SAMPLES}


@dataclass(frozen=True)
class _Level:
    load: float
    verdict: LevelVerdict


@dataclass(frozen=True)
class CapacitySearch:
    job_at: Callable[[float], Job]  # a level with that load
    workload: Workload
    slos: list[Slo]
    counts_users: bool  # and not sessions a second
    max_load: float

    def run(self, variant: Variant, guess: float) -> Bracket:
        tried = [self._level(variant, guess)]
        step = 1 / _FIRST_STEP if tried[0].verdict is LevelVerdict.MISSED else _FIRST_STEP
        load: float | None = min(self.max_load, max(1, round(guess * step)) if self.counts_users else guess * step)
        if load == guess:
            load = self._next_load(tried)
        while load is not None and all(level.load != load for level in tried):  # one seed would repeat exactly
            tried.append(self._level(variant, load))
            load = self._next_load(tried)
        return bracket(tried)

    def _next_load(self, tried: list[_Level]) -> float | None:
        return next_load(tried, tried[0].load, self.counts_users, _MAX_LEVELS - len(tried), self.max_load)

    def _level(self, variant: Variant, load: float) -> _Level:
        simulated = simulate(replace(self.job_at(load), seed=variant.seed), self.workload, variant.fleet)
        return _Level(load, _VERDICTS[meets_slos(simulated, self.slos)])
