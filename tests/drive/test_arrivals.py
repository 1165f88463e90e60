import struct
import time
from types import SimpleNamespace

import pytest

from loadgen.drive import arrivals
from loadgen.drive.arrivals import Arrivals


def stamp(unix_s):
    return struct.pack("ll", int(unix_s), int(unix_s % 1 * 1e9))


def test_the_kernels_times_count_and_never_go_back():
    clock = Arrivals()
    clock.sent_at -= 5
    sent_unix_s = time.time() - (time.monotonic() - clock.sent_at)
    times_s = clock.times_s([clock.sent_at + 5] * 3, [stamp(sent_unix_s + after_s) for after_s in (1, 3, 2)])
    assert times_s == pytest.approx([1, 3, 3], abs=0.1)
    assert clock.read_lag_s == pytest.approx(4, abs=0.1)


def test_our_own_times_stand_in_where_a_stamp_is_in_the_future():
    clock = Arrivals()
    clock.sent_at -= 5
    stamps = [stamp(time.time() + 3600), stamp(time.time() - 1)]
    assert clock.times_s([clock.sent_at + 1, clock.sent_at + 4], stamps) == pytest.approx([1, 4])


def test_a_pause_between_the_two_clocks_does_not_move_their_offset(monkeypatch):
    clocks = SimpleNamespace(monotonic=iter([10, 11]).__next__, time=iter([1001, 1001]).__next__)
    monkeypatch.setattr(arrivals, "time", clocks)
    assert arrivals._wall_to_monotonic_s() == -990


def test_our_own_times_stand_in_after_the_wall_clock_is_set(monkeypatch):
    clock = Arrivals()
    clock.sent_at -= 5
    offset_s = arrivals._wall_to_monotonic_s()
    monkeypatch.setattr(arrivals, "_wall_to_monotonic_s", lambda: offset_s - 60)
    assert clock.times_s([clock.sent_at + 5], [stamp(time.time() + 61)]) == pytest.approx([5])
    assert clock.read_lag_s is None
