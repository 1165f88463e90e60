"""How much of a budget is left."""

import math
import time

_RESERVE_SHARE = 0.1
_MOST_RESERVE_S = 60.0
_REPORT_S = 4.0  # to read the last trials, and write the reports


class Spending:
    """On a twin only the trials' virtual time counts, so that one seed gives one result."""

    def __init__(self, budget_s: float, began_at: float, is_virtual: bool) -> None:
        """`began_at` is monotonic."""
        self.budget_s = budget_s
        self._began_at = began_at
        self._is_virtual = is_virtual
        self._virtual_s = 0.0

    @property
    def spent_s(self) -> float:
        return self._virtual_s if self._is_virtual else time.monotonic() - self._began_at

    @property
    def for_trials_s(self) -> float:
        """What is left, but for the time of the prediction and the reports."""
        return self.budget_s - self.spent_s - min(_MOST_RESERVE_S, _REPORT_S + _RESERVE_SHARE * self.budget_s)

    @property
    def overtime_s(self) -> float:
        """How far a trial may run into that time before it is stopped."""
        return min(_MOST_RESERVE_S - _REPORT_S, _RESERVE_SHARE * self.budget_s) / 3

    @property
    def prediction_deadline(self) -> float:
        """In monotonic time."""
        if self._is_virtual:
            return math.inf
        return min(self._began_at + self.budget_s - _REPORT_S, time.monotonic() + _MOST_RESERVE_S)

    def add_virtual(self, seconds: float) -> None:
        self._virtual_s += seconds

    def budget_for(self, trials_s: float) -> float:
        """The budget that would leave so much for trials, at this point. It is in whole minutes."""
        needed_s = self.spent_s + trials_s
        return 60.0 * math.ceil(min(needed_s + _MOST_RESERVE_S, (needed_s + _REPORT_S) / (1 - _RESERVE_SHARE)) / 60)
