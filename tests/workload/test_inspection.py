"""What `inspect` shows."""

import json

import pytest
from support.command import loadgen
from support.traces import AZURE, saved

from loadgen.traces.source import read_trace
from loadgen.workload.inspection import Figure, inspect_workload


def test_a_mix_follows_its_weights_and_has_figures_per_class(tmp_path):
    (tmp_path / "mix.yaml").write_text(
        "mix:\n  smoke: 1\n  people: {profile: chat, weight: 3, set: {output_tokens: 7}}"
    )
    classes = json.loads(loadgen("inspect", "mix.yaml", "--json").stdout)["classes"]
    assert classes["people"]["sessions"] == pytest.approx(750, abs=40)
    assert classes["people"]["output_tokens"]["max"] == 7
    assert classes["smoke"]["subagent_session_share"] > 0.3


def test_inspect_takes_as_many_sessions_as_it_is_asked_to():
    assert json.loads(loadgen("inspect", "smoke", "--sessions", 7, "--json").stdout)["sessions"] == 7


def test_what_a_trace_cannot_tell_is_none_with_a_reason(tmp_path):
    inspection = inspect_workload(read_trace(saved(tmp_path, AZURE)), seed=0, sessions=1)
    assert inspection.shape.sessions is None
    assert inspection.shape.calls_per_session is None
    assert inspection.missing[Figure.SESSIONS] == "the trace has no session ids"
    assert inspection.stored_form()["calls_per_session"]["p50"] is None
