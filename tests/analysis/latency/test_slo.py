"""A run's SLOs together, and its goodput."""

import pytest
from support.command import TINY, invoke, run
from support.slos import judged
from support.synthetic import Synthetic

from loadgen.analysis.latency.slo import Goodput, SessionsWithinSlo
from loadgen.store.records import Unknown


def test_goodput_counts_what_kept_the_limits():
    figures = judged("ttft.p50<2s", 20, ttft_s=9)
    assert figures.goodput == Goodput(calls_per_s=4, output_tokens_per_s=20, call_share=0.8)
    assert figures.sessions == SessionsWithinSlo(count=100, met_share=0.8)


def test_a_call_that_may_be_on_either_side_of_a_limit_leaves_goodput_unknown():
    figures = judged("tpot.p50<1s", 3, tpot_s=None, output_tokens=None)
    assert figures.met is True
    assert figures.goodput.call_share == Unknown("3 calls lack the figure that a limit is on")


@pytest.mark.parametrize(
    ("rules", "status"),
    [
        (["ttft.p50<9s"], 0),
        (["ttft.p50<9s", "ttft.p99<9s"], 3),
        (["ttft.p50<1ms", "ttft.p99<9s"], 1),
    ],
    ids=["met", "too few samples", "missed"],
)
def test_the_exit_status_of_a_report(rules, status):
    folder = Synthetic(duration_s=5, slo=rules).add_calls(12).write("run")
    assert invoke("report", folder).status == status


def test_a_run_that_misses_says_so_and_a_bad_rule_is_refused(serve):
    flags = (*TINY, "--target", serve().url, "--sessions", 12, "--users", 1)
    missed = run(*flags, "--slo", "ttft.p50<0.001ms")
    assert missed.status == 1
    assert "MISSED" in missed.stdout
    assert run(*flags, "--slo", "ttft.p50", out="other").status == 2
