"""What the comparison of costs reads of one trial."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from loadgen.analysis.comparison.arms import BothArms
from loadgen.analysis.comparison.costs.cache_size import CacheSize, cache_size
from loadgen.analysis.comparison.costs.rounds import cost_samples
from loadgen.store.call import CallPhase

_UNNAMED = "unnamed"


@dataclass(frozen=True)
class CostRecords:
    all_calls: pd.DataFrame  # as `Run.calls`
    engines: int  # in /metrics; 0 without it
    kv_tokens: int | None  # the mean of those engines' caches

    @cached_property
    def calls(self) -> pd.DataFrame:
        """Without the probes. Each has a replica."""
        calls = self.all_calls[self.all_calls["phase"] != CallPhase.PROBE]
        return calls.assign(replica=calls["replica"].fillna(_UNNAMED))

    @cached_property
    def named_replicas(self) -> int:
        return max(1, self.all_calls["replica"].nunique())

    @property
    def replicas(self) -> int:
        return max(self.engines, self.named_replicas)

    @cached_property
    def samples(self) -> pd.DataFrame:
        return cost_samples(self.calls)

    @cached_property
    def cache(self) -> CacheSize | None:
        """Of one replica."""
        return cache_size(self.calls, self.kv_tokens)


CostPairs = list[BothArms[CostRecords]]


def samples_of(trials: list[CostRecords]) -> pd.DataFrame:
    """With a column `pair`, for each one's trial."""
    return pd.concat([trial.samples.assign(pair=pair) for pair, trial in enumerate(trials)], ignore_index=True)


def best_known_cache(trials: list[CostRecords]) -> CacheSize | None:
    """Only an arm's first trial fills the cache."""
    return next((trial.cache for trial in trials if trial.cache), None)
