"""Which load a sweep tries next."""

from typing import NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from loadgen.analysis.capacity.search import LevelVerdict, bracket, next_load

MET = LevelVerdict.MET
MISSED = LevelVerdict.MISSED


class Tried(NamedTuple):
    load: float
    verdict: LevelVerdict


def search(judge, levels=10):
    """From 32 users. `judge` gets the load, and the levels so far."""
    tried = []
    while (load := next_load(tried, 32, True, levels - len(tried))) is not None:
        tried.append(Tried(load, judge(load, tried)))
    return tried


@given(st.integers(1, 1000))
def test_a_capacity_within_30_times_the_start_is_found_and_confirmed_in_10_levels(capacity):
    tried = search(lambda load, _: MET if load <= capacity else MISSED)
    ends = bracket(tried)
    assert len(tried) <= 10
    assert ends.confirmed
    assert ends.low <= capacity < ends.high
    assert ends.high <= max(1.1 * ends.low, ends.low + 1)


def test_a_failed_repeat_lowers_the_answer():
    def lucky_once_at_64(load, tried):
        lucky = load == 64 and Tried(64, MET) not in tried
        return MET if load < 60 or lucky else MISSED

    ends = bracket(search(lucky_once_at_64, levels=16))
    assert ends.confirmed
    assert ends.low < 60


def test_a_level_with_no_evidence_is_no_miss():
    ends = bracket(search(lambda load, _: MET if load < 50 else LevelVerdict.NO_EVIDENCE))
    assert ends.high is None
    assert 45 <= ends.low < 50
