"""The capacity that a sweep's levels show."""

import pytest
from support.sweeps import answer, level

from loadgen.analysis.capacity.answer import AffinityVerdict, Range
from loadgen.analysis.capacity.level import Affinity


def test_the_capacity_lies_between_the_highest_load_that_met_and_the_lowest_that_missed():
    levels = [level(8, "met"), level(16, "missed"), level(12, "no_evidence"), level(8, "met")]
    arm = answer(levels, gpus=4).first_arm
    assert arm.capacity == Range(8, 16)
    assert arm.confirmed
    assert arm.people_per_gpu == Range(2, 4)
    assert [unsettled.load for unsettled in arm.unsettled] == [12]


def test_a_level_that_was_run_again_for_longer_does_not_count():
    levels = [level(8, "too_few_samples", lengthened=True), level(8, "missed")]
    assert answer(levels).first_arm.capacity == Range(None, 8)


def test_capped_pauses_and_scaled_lengths_make_it_an_upper_bound():
    assert not answer([level(8, "met")]).upper_bound
    assert answer([level(8, "met")], pauses_capped=True).upper_bound
    assert answer([level(8, "met", scale=0.5)]).upper_bound_reasons == ["every length was scaled by 0.5"]


@pytest.mark.parametrize(
    ("met", "missed", "verdict"),
    [(4, 8, AffinityVerdict.GAIN), (12, 20, AffinityVerdict.NO_CLEAR_DIFFERENCE), (16, 32, AffinityVerdict.LOSS)],
)
def test_affinity_is_a_gain_or_a_loss_only_where_the_ranges_do_not_overlap(met, missed, verdict):
    with_affinity = [level(8, "met"), level(16, "missed")]
    without = [level(met, "met", arm=Affinity.OFF), level(missed, "missed", arm=Affinity.OFF)]
    assert answer(with_affinity + without, arms=[Affinity.ON, Affinity.OFF]).affinity.verdict == verdict
