"""What a finding may look at, and the thresholds that findings share."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from loadgen.analysis.diagnosis.symptoms import Diagnosis
from loadgen.analysis.gpu.survey import Fleet
from loadgen.analysis.gpu.time_split import Split
from loadgen.analysis.summary_record import Summary
from loadgen.analysis.window import good_and_measured

MIN_CALLS = 20
MIN_LOSS = 0.05  # of all request-seconds
MIN_CONTENTION_LOSS = 0.15  # the same, for queueing, long prefills and imbalance: any busy fleet has a little of each


@dataclass(frozen=True)
class Facts:
    diagnosis: Diagnosis
    summary: Summary  # without its findings
    all_calls: pd.DataFrame
    fleet: Fleet

    def good_calls(self, *columns: str) -> pd.DataFrame:
        """Those of the window. Only these columns are copied, since a run may have millions of calls."""
        return self.all_calls.loc[good_and_measured(self.all_calls), list(columns)]

    @property
    def good_count(self) -> int:
        return self.summary.calls.ok

    @cached_property
    def request_s(self) -> float:
        """The durations of the good calls, summed."""
        return float(self.good_calls("duration_s")["duration_s"].sum())

    @property
    def splits(self) -> list[Split]:
        """The GPU time of the replicas for which it is known."""
        return [split for split in self.fleet.splits if isinstance(split, Split)]
