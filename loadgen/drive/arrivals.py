"""When the reads of one response arrived: by the kernel's stamps, or else by when we made them."""

import struct
import time
from itertools import accumulate
from operator import sub
from typing import NamedTuple

_CLOCK_STEP_S = 0.002  # a larger change between the wall clock and the monotonic one means that the first was set
_TIMESPEC = struct.Struct("ll")


class Reads(NamedTuple):
    """Reads of one socket, in order. Each list has an entry for each."""

    data: list[bytes]
    read_at: list[float]  # by the monotonic clock: when the poller began this read's group, of up to 64
    stamps: list[bytes]  # the kernel's, for its newest bytes: a packed timespec, or empty where it gave none


def _wall_to_monotonic_s() -> float:
    """What to add to a Unix time. It is read twice, in case the process was paused between the two clocks."""
    return max(time.monotonic() - time.time(), time.monotonic() - time.time())


class Arrivals:
    def __init__(self) -> None:
        self.sent_at = time.monotonic()  # its owner corrects this as the first byte leaves
        self.latest_s: float | None = None  # the time of the latest read, in seconds from the send
        self.read_lag_s: float | None = None  # the longest that the newest bytes of a read lay unread, until `read_at`
        self._wall_to_monotonic_s = _wall_to_monotonic_s()

    def _by_kernel(self, stamps: list[bytes]) -> list[float] | None:
        """Seconds from the send. None if a stamp is missing, or if the wall clock, which they use, has been set."""
        offset_s = _wall_to_monotonic_s()
        if abs(offset_s - self._wall_to_monotonic_s) >= _CLOCK_STEP_S:
            self._wall_to_monotonic_s = offset_s
            return None
        packed = b"".join(stamps)
        if len(packed) != len(stamps) * _TIMESPEC.size:
            return None
        shift_s = self._wall_to_monotonic_s - self.sent_at
        times_s = [seconds + shift_s + nanoseconds * 1e-9 for seconds, nanoseconds in _TIMESPEC.iter_unpack(packed)]
        now_s = time.monotonic() - self.sent_at
        is_possible = times_s[0] > -_CLOCK_STEP_S and max(times_s) < now_s + _CLOCK_STEP_S
        return times_s if is_possible else None

    def times_s(self, read_at: list[float], stamps: list[bytes]) -> list[float]:
        """When each of the next reads arrived, in seconds from the send. The times never go back."""
        times_s = self._by_kernel(stamps)
        if times_s:
            longest_lag_s = max(map(sub, read_at, times_s)) - self.sent_at
            self.read_lag_s = max(self.read_lag_s or 0.0, longest_lag_s)
        else:
            times_s = [at - self.sent_at for at in read_at]
        earliest_s = self.latest_s or 0.0
        if times_s[0] < earliest_s or times_s != sorted(times_s):
            times_s = list(accumulate(times_s, max, initial=earliest_s))[1:]
        self.latest_s = times_s[-1]
        return times_s
