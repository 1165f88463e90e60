"""What a sweep's reports open with."""

from support.sweeps import answer as sweep_of
from support.sweeps import level

from loadgen.analysis.capacity.answer import LoadUnit
from loadgen.analysis.diagnosis.bottleneck import Resource
from loadgen.analysis.gpu.cost import Prices
from loadgen.report.layout import Tone, Topic
from loadgen.report.sweep import text
from loadgen.report.sweep.answer import answer

PRICES = Prices(gpu_hour_price=2, currency="£")


def test_the_answer_gives_the_people_their_cost_and_what_runs_out():
    miss = level(16, "missed", limit=Resource.KV_CACHE, evidence="running calls filled the KV memory")
    met = level(8, "met", ttft_p50_s=0.2, ttft_p95_s=None, ttft_p90_s=0.9, ttft_max_s=24.5)
    sweep = sweep_of([met, miss, met], gpus=4, prices=PRICES)
    said = dict(answer(sweep).facts)
    assert text.title(sweep) == "Capacity for chat: 8 to 16 users"
    assert answer(sweep).headline == "The fleet carries 8 people."
    assert "2 to 4 people for each of its 4 GPUs" in said[Topic.PEOPLE]
    assert said[Topic.WAITING].endswith("and 90% within 900 ms. The longest wait was 24.5 s.")
    assert said[Topic.COST].startswith("The fleet costs £5,840 a month, or £730 for each developer.")
    assert said[Topic.PROBLEM].endswith("The KV cache runs out first. Running calls filled the KV memory.")
    assert said[Topic.CERTAINTY].startswith("A repeat confirmed it. The search ended before it had narrowed")
    assert text.levels(sweep).rows[0][4:6] == ["900 ms (p90)", "24.5 s"]


def test_users_that_are_not_people_get_no_cost_for_each_developer():
    sweep = sweep_of([level(8, "met"), level(16, "missed")], gpus=4, prices=PRICES, why_not_people="they never pause")
    assert answer(sweep).headline == "The fleet carries 8 users."
    assert "developer" not in dict(answer(sweep).facts)[Topic.COST]


def test_a_fault_at_the_best_level_is_not_hidden():
    said = answer(sweep_of([level(8, "met", reservation="the calls of the key ops missed"), level(16, "missed")]))
    assert said.tone is not Tone.GOOD
    assert dict(said.facts)[Topic.PROBLEM].startswith("At 8 users, the calls of the key ops missed.")
    assert dict(said.facts)[Topic.NEXT] == "Fix that fault, and sweep again before you plan for 8 users."


def test_a_level_without_a_verdict_is_put_plainly():
    sweep = sweep_of([level(8, "met"), level(16, "no_evidence", why="the key's own limit refused calls")])
    assert answer(sweep).headline == "The fleet carries at least 8 people."
    assert "The level of 16 users could not be judged: the key's own" in dict(answer(sweep).facts)[Topic.CERTAINTY]
    assert text.levels(sweep).rows[1][1] == "could not be judged"


def test_an_slo_that_one_user_misses_is_no_matter_of_load():
    assert answer(sweep_of([level(1, "missed")])).headline == "The fleet misses its targets with even one user."


def test_a_sweep_that_stopped_says_how_to_go_on():
    said = answer(sweep_of([], stopped="it was interrupted"))
    assert said.headline.startswith("The sweep stopped: it was interrupted.")
    assert dict(said.facts)[Topic.NEXT] == "Add --resume to go on."


def test_a_range_that_the_search_could_narrow_says_so_for_rates_as_for_users():
    def is_said(low, high, unit):
        sweep = sweep_of([level(low, "met"), level(high, "missed")], unit=unit)
        return "before it had narrowed" in dict(answer(sweep).facts)[Topic.CERTAINTY]

    assert is_said(0.5, 1, LoadUnit.RATE)
    assert not is_said(0.5, 0.54, LoadUnit.RATE)
    assert not is_said(2, 3, LoadUnit.USERS)
