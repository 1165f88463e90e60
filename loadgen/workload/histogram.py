"""How often each value came. It takes little room, however long the trace."""

import bisect
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate


class Histogram(Counter[float]):
    """`total()` is the number of values, and `sum()` their sum."""

    def add(self, value: float) -> None:
        self[value] += 1

    def sum(self) -> float:
        return sum(value * count for value, count in self.items())

    def mean(self) -> float:
        return self.sum() / max(1, self.total())

    def percentiles(self, percents: Iterable[float]) -> list[float]:
        """Interpolated between neighbours, since they describe a distribution to draw from, and no measured call."""
        values = sorted(self)
        counts_up_to = list(accumulate(self[value] for value in values))
        last_rank = counts_up_to[-1] - 1

        def value_at(rank: int) -> float:
            return values[bisect.bisect(counts_up_to, min(rank, last_rank))]

        def interpolated(rank: float) -> float:
            low = value_at(int(rank))
            high = value_at(int(rank) + 1)
            return low + (high - low) * (rank % 1)

        return [interpolated(percent / 100 * last_rank) for percent in percents]

    def percentile(self, percent: float) -> float:
        return self.percentiles([percent])[0]
