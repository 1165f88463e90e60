"""A sweep in words."""

from support.sweeps import answer, level

from loadgen.analysis.diagnosis.bottleneck import Resource
from loadgen.report.sweep import text


def test_the_answer_gives_the_range_and_what_ran_out():
    miss = level(16, "missed", limit=Resource.KV_CACHE, evidence="running calls filled the KV memory")
    sweep = answer([level(8, "met"), miss, level(8, "met")], gpus=4)
    assert text.title(sweep) == "Capacity for chat: 8 to 16 users"
    assert text.answer(sweep) == [
        "The fleet carries 8 to 16 people at their real duty cycle, or 2 to 4 for each of 4 GPUs. "
        "A repeat confirmed it.",
        "At 16 users it missed: ttft.p50<1s. The KV cache ran out first: running calls filled the KV memory.",
    ]


def test_an_slo_that_one_user_misses_is_no_matter_of_load():
    sweep = answer([level(1, "missed")])
    assert text.answer(sweep)[0].startswith("Even one user misses ttft.p50<1s.")


def test_a_sweep_that_stopped_says_how_to_go_on():
    sweep = answer([], stopped="it was interrupted")
    assert text.title(sweep) == "Capacity for chat: unknown users"
    assert text.answer(sweep)[0] == "The sweep stopped: it was interrupted. Add --resume to go on."
