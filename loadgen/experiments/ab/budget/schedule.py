"""How the time of a budget is shared out. The first trials are short, so that a plain result comes early."""

import math
from dataclasses import dataclass, replace

from loadgen.analysis.comparison.costs.traffic import LEAST_CALLS
from loadgen.store.cost_rounds import LEAST_ROUNDS, CostRoundsPlan

_LEAST_TRIAL_CALLS = 3
_QUICK_CALLS = 50
_QUICK_AFFINITY_CALLS = 80
_QUICK_ROUNDS = 3.5  # so that three fit
_ROUNDS_SHARE = 0.35  # of the time that a trial is free to share out
_LONGEST_ROUNDS = 8  # their time, in rounds as foreseen
_QUICK_PAIRS = 2  # each later pair may take twice as long as the one before


@dataclass(frozen=True, kw_only=True)
class TrialShape:
    """The same for both trials of a pair."""

    seconds: float  # in all, as foreseen
    rounds_s: float  # 0 for no cost rounds
    warmup_s: float
    duration_s: float


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """The agent traffic of a trial. Its times and rates are foreseen on the base arm."""

    users: int
    max_idle_s: float | None
    priming_s: float
    calls_per_s: float
    call_s: float
    description: str  # a sentence on how it stands for the user's load


@dataclass(frozen=True, kw_only=True)
class BudgetPlan:
    traffic: Traffic
    costs: CostRoundsPlan  # of the first trial, with one round
    overhead_s: float  # to start a trial, probe, and read its records
    drain_s: float
    tool_checks_s: float  # in the first trial, at the most
    for_affinity: bool  # then the costs are measured only once, for the twin, and the cache is given time to settle

    def _fixed_s(self, pair: int) -> float:
        once_s = self.costs.fill_s + self.tool_checks_s if pair == 0 else 0.0
        return self.overhead_s + self.traffic.priming_s + self.drain_s + once_s

    def _round_s(self, pair: int) -> float:
        return 0.0 if self.for_affinity and pair else self.costs.rounds_s

    def _trial_s(self, pair: int, rounds: float, calls: float) -> float:
        traffic_s = self.traffic.call_s + calls / self.traffic.calls_per_s
        return self._fixed_s(pair) + rounds * self._round_s(pair) + traffic_s

    def shortest_trial_s(self, pair: int = 0) -> float:
        """For a trial that can show a plain regression."""
        return self._trial_s(pair, LEAST_ROUNDS, LEAST_CALLS if self.for_affinity else _LEAST_TRIAL_CALLS)

    def decisive_trial_s(self, pair: int = 0) -> float:
        """For a trial that can give any verdict."""
        return (
            self._trial_s(pair, LEAST_ROUNDS, _QUICK_AFFINITY_CALLS)
            if self.for_affinity
            else self._trial_s(pair, _QUICK_ROUNDS, _QUICK_CALLS)
        )

    def shape(self, pair: int, seconds: float) -> TrialShape:
        free_s = seconds - self._fixed_s(pair)
        round_s = self._round_s(pair)
        rounds_s = LEAST_ROUNDS * round_s
        if seconds >= self.decisive_trial_s(pair) and not self.for_affinity:
            rounds_s = max(_QUICK_ROUNDS * round_s, min(_LONGEST_ROUNDS * round_s, _ROUNDS_SHARE * free_s))
        traffic_s = free_s - rounds_s
        warmup_s = traffic_s / 4 if self.for_affinity else min(self.traffic.call_s, traffic_s / 10)
        return TrialShape(seconds=seconds, rounds_s=rounds_s, warmup_s=warmup_s, duration_s=traffic_s - warmup_s)

    def next_shape(self, pair: int, left_s: float, pairs_left: int) -> TrialShape | None:
        """`left_s` is for one arm. None if that cannot hold another trial."""
        if left_s < self.shortest_trial_s(pair):
            return None
        first_s = self.decisive_trial_s(pair)
        later_s = self.decisive_trial_s(pair + 1)
        later_pairs = min(pairs_left - 1, math.floor((left_s - first_s) / later_s))
        if later_pairs < 1:
            return self.shape(pair, left_s)
        spare_s = left_s - first_s - later_pairs * later_s
        doubling_cap_s = first_s * 2 ** max(0, pair + 1 - _QUICK_PAIRS)
        return self.shape(pair, min(first_s + spare_s / (1 + later_pairs), doubling_cap_s))

    def after_overrun(self, extra_s: float) -> "BudgetPlan":
        """A trial took so much longer than foreseen, and the next ones will too."""
        return replace(self, overhead_s=self.overhead_s + max(0.0, extra_s))
