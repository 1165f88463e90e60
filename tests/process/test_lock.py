"""An experiment holds its folder for as long as it runs."""

from pathlib import Path

import pytest
from support.command import TINY, loadgen, until

ENDLESS = (*TINY, "--users", "1", "--duration", "1h", "--warmup", "0", "--calibration", "off", "--out", "out")


@pytest.mark.parametrize("command", [("ab", "--tool-checks", 0), ("sweep", "--slo", "errors<1%")], ids=["ab", "sweep"])
def test_case_64_what_still_runs_is_not_resumed(serve, begin, command):
    server = serve()
    flags = (*command, *ENDLESS, "--target", server.url)
    first = begin(*flags)
    until(lambda: server.load)
    probes = len(server.probers)
    second = loadgen(*flags, "--resume")
    assert second.status == 2
    assert "still running" in second.stderr
    assert len(server.probers) == probes
    first.kill()
    first.wait(30)
    begin(*flags, "--resume")
    until(lambda: len(server.probers) > probes)


def test_a_sweep_that_cannot_start_leaves_no_folder(serve):
    result = loadgen("sweep", *TINY, "--slo", "errors<1%", "--target", serve().url, "--model", "absent")
    assert result.status == 2
    assert "absent" in result.stderr
    assert not Path("results").exists()
