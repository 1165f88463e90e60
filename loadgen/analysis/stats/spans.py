"""Sets of time spans."""

import numpy as np


class Spans:
    """The union of some spans, which can say how much of any other span it covers."""

    def __init__(self, starts: np.ndarray, ends: np.ndarray) -> None:
        order = np.argsort(starts, kind="stable")
        starts, reach = starts[order], np.maximum.accumulate(np.maximum(starts, ends)[order])
        opens = np.flatnonzero(starts > np.concatenate([[-np.inf], reach[:-1]]))
        first, last = starts[opens], reach[np.append(opens[1:] - 1, -1)] if len(opens) else reach
        self.starts, self.ends = first, last
        total = (last - first).cumsum()
        self._knots = np.column_stack([first, last]).ravel()
        self._covered = np.column_stack([total - (last - first), total]).ravel()

    def before(self, times: np.ndarray) -> np.ndarray:
        """The seconds covered up to each time."""
        if not len(self._knots) or not len(times):
            return np.zeros(len(times))
        low, high = np.searchsorted(self._knots, [times.min(), times.max()])
        near = slice(max(0, low - 1), high + 1)
        return np.interp(times, self._knots[near], self._covered[near])

    def within(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return self.before(ends) - self.before(starts)
