"""What a finding may look at, and the thresholds that findings share."""

from dataclasses import dataclass

import pandas as pd

from loadgen.analysis.diagnosis.symptoms import Diagnosis
from loadgen.analysis.gpu.survey import Fleet
from loadgen.analysis.gpu.time_split import Split
from loadgen.analysis.summary_record import Summary

MIN_CALLS = 20
MIN_LOSS = 0.05  # of all request-seconds
MIN_CONTENTION_LOSS = 0.15  # the same, for queueing, long prefills and imbalance: any busy fleet has a little of each


@dataclass(frozen=True)
class Facts:
    diagnosis: Diagnosis
    summary: Summary  # without its findings
    calls: pd.DataFrame  # the good calls of the window
    fleet: Fleet

    @property
    def request_s(self) -> float:
        return float(self.calls["duration_s"].sum())

    @property
    def splits(self) -> list[Split]:
        """The GPU time of the replicas for which it is known."""
        return [split for split in self.fleet.splits if isinstance(split, Split)]
