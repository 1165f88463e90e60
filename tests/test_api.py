"""The Python interface."""

import sys
from pathlib import Path

import pytest
from support.command import ROOT

import loadgen


def test_a_run_gives_tables_and_can_be_compared(serve):
    base = loadgen.run("fixed", target=serve().url, sessions=12, set={"output_tokens": 4}, out=Path("base"))
    assert base.calls["measured"].sum() == base.summary["calls"]["ok"] == len(base.turns) == 12
    assert "locust" not in sys.modules  # importing it would monkey-patch the caller
    assert loadgen.compare(base, "base", median=0.2)["metrics"]["ttft_p50"]["ratio"] == 1


def test_telemetry_is_a_table():
    samples = loadgen.load(ROOT / "results/reference/copilot-vllm-cpu").samples
    assert list(samples.columns[:4]) == ["at_s", "source", "kind", "unit"]
    assert samples["output_tokens"].max() > 0


def test_a_misspelt_setting_is_bad_input():
    with pytest.raises(loadgen.BadInput, match="Did you mean 'users'"):
        loadgen.run("fixed", user=3)
