"""What the run at one level of a sweep shows."""

import pytest
from support.synthetic import Synthetic, failure

from loadgen.analysis.capacity.assessment import Assessment, assess_level, stopped_by_overload
from loadgen.analysis.capacity.search import LevelVerdict
from loadgen.analysis.diagnosis.bottleneck import Resource


def level_run():
    return Synthetic(slo=["ttft.p95<1s"])


def assessed(run):
    analysis = run.analyse("level")
    return assess_level(analysis.run, analysis, stopped_early=False)


def test_a_level_within_its_slos_met_them():
    assert assessed(level_run().add_calls(200)) == Assessment(LevelVerdict.MET)


def test_a_level_that_missed_names_the_slo_and_what_ran_out():
    assessment = assessed(level_run().add_calls(200, ttft_s=2, gateway_s=1.5))
    assert assessment.verdict == LevelVerdict.MISSED
    assert assessment.why == "ttft.p95<1s"
    assert assessment.bottleneck.resource == Resource.GATEWAY


def test_a_level_with_too_few_calls_asks_for_enough_time():
    assessment = assessed(level_run().add_calls(20))
    assert assessment.verdict == LevelVerdict.TOO_FEW_SAMPLES
    assert assessment.lengthen_by == pytest.approx(1.3 * 100 / 20)


def test_a_level_that_met_them_while_still_worsening_is_run_for_longer():
    assessment = assessed(level_run().add_calls(200, ttft_s=lambda number: 0.1 + number / 400))
    assert assessment == Assessment(LevelVerdict.NO_EVIDENCE, "the TTFT was still worsening", lengthen_by=2)


def test_the_keys_own_limit_says_nothing_of_the_fleet():
    assessment = assessed(level_run().add_calls(200, ttft_s=2).add_call(**failure("key_limit")))
    assert assessment == Assessment(LevelVerdict.NO_EVIDENCE, "the key's own limit refused calls")


@pytest.mark.parametrize(
    ("outcome", "cause", "overload"),
    [
        ("overloaded", "failures", True),
        ("unauthorised", "failures", False),
        ("cooldown", "failures", False),
        ("overloaded", "token_budget", False),
    ],
)
def test_only_failures_that_load_can_cause_let_a_stopped_level_count(outcome, cause, overload):
    run = level_run().add_calls(20, **failure(outcome)).add_event("stopped", 60, cause=cause, reason="it stopped")
    analysis = run.analyse("level")
    assert stopped_by_overload(analysis.run, analysis) == overload
