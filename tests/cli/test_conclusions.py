"""The exit status of a run."""

import pytest
from support.synthetic import Synthetic, failure

from loadgen.cli.conclusions import run_status
from loadgen.errors import ExitStatus
from loadgen.store.stop import INTERRUPTION


@pytest.mark.parametrize(
    ("slo", "calls", "status"),
    [
        ([], {}, ExitStatus.OK),
        (["ttft.p50<1s"], {"ttft_s": 0.5}, ExitStatus.OK),
        (["ttft.p50<1s"], {"ttft_s": 2}, ExitStatus.REGRESSION),
        (["ttft.p99<1s"], {"ttft_s": 0.5}, ExitStatus.INCONCLUSIVE),
        (["errors<1%"], failure(), ExitStatus.INCONCLUSIVE),
    ],
    ids=["no SLO", "met", "missed", "too few samples", "not valid"],
)
def test_only_a_valid_run_that_misses_an_slo_exits_1(slo, calls, status):
    summary = Synthetic(slo=slo).add_calls(50, **calls).analyse("run").figures
    assert run_status(summary, stop=None) == status
    assert run_status(summary, INTERRUPTION) == ExitStatus.INTERRUPTED


def test_the_statuses_keep_their_numbers():
    assert list(ExitStatus) == [0, 1, 2, 3, 130]
