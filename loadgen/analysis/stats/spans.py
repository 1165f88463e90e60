"""Sets of time spans."""

import numpy as np


class Spans:
    """The union of some spans, which can say how much of any other span it covers.

    `starts` and `ends` are those of the union: in order, and with no overlap.
    """

    def __init__(self, starts: np.ndarray, ends: np.ndarray) -> None:
        order = np.argsort(starts, kind="stable")
        latest_end = np.maximum.accumulate(np.maximum(starts, ends)[order])
        starts = starts[order]
        after_a_gap = np.flatnonzero(starts > np.concatenate([[-np.inf], latest_end[:-1]]))
        self.starts: np.ndarray = starts[after_a_gap]
        self.ends: np.ndarray = latest_end[np.append(after_a_gap[1:] - 1, -1)] if len(after_a_gap) else latest_end
        lengths = self.ends - self.starts
        covered_by_end = lengths.cumsum()
        self._times = np.column_stack([self.starts, self.ends]).ravel()
        self._covered = np.column_stack([covered_by_end - lengths, covered_by_end]).ravel()

    def before(self, times: np.ndarray) -> np.ndarray:
        """The seconds covered up to each time."""
        if not len(self._times) or not len(times):
            return np.zeros(len(times))
        low, high = np.searchsorted(self._times, [times.min(), times.max()])
        near = slice(max(0, low - 1), high + 1)
        return np.asarray(np.interp(times, self._times[near], self._covered[near]))

    def within(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The seconds covered of each of these spans."""
        return np.asarray(self.before(ends) - self.before(starts))
