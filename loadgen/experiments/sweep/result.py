"""How a sweep ended."""

from dataclasses import dataclass

from loadgen.analysis.capacity.answer import ArmCapacity, SweepAnswer
from loadgen.errors import ExitStatus


@dataclass(frozen=True, kw_only=True)
class SweepResult:
    answer: SweepAnswer
    was_interrupted: bool
    levels_were_listed: bool  # with --levels, it is an answer too that all of them met the SLOs

    def _is_answered(self, arm: ArmCapacity) -> bool:
        if arm.capacity.high:
            return True
        return self.levels_were_listed and not arm.unsettled

    @property
    def exit_status(self) -> ExitStatus:
        if self.was_interrupted:
            return ExitStatus.INTERRUPTED
        if self.answer.stopped:
            return ExitStatus.INCONCLUSIVE
        arms = self.answer.arms
        some_load_met_slos = any(arm.capacity.low for arm in arms)
        if some_load_met_slos:
            return ExitStatus.OK if all(map(self._is_answered, arms)) else ExitStatus.INCONCLUSIVE
        lowest_load_missed = all(arm.capacity.high and not arm.unsettled for arm in arms)
        return ExitStatus.REGRESSION if lowest_load_missed else ExitStatus.INCONCLUSIVE
