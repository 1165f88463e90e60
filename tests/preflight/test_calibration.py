"""How far the calibration reaches, and taking over an earlier one."""

import json

import pytest

from loadgen.errors import BadInput
from loadgen.preflight.calibration import calibration_budget_s, plan_calibration, read_reused_calibration
from loadgen.preflight.survey import Telemetry
from loadgen.telemetry.prometheus import parse
from loadgen.traces.source import load_workload
from loadgen.workload.scaling import PromptScaling


@pytest.mark.parametrize(
    ("calibration", "duration_s", "sessions", "budget_s"),
    [("on", 300, None, 30), ("on", 3600, None, 120), ("on", 9, None, 0), ("on", 300, 5, 0), ("off", 300, None, 0)],
)
def test_the_budget_is_a_tenth_of_a_run_whose_length_is_known(calibration, duration_s, sessions, budget_s):
    assert calibration_budget_s(calibration, duration_s, sessions) == budget_s


def plan(page, open_sessions):
    engines = {str(place): reading for place, reading in enumerate(parse(page))}
    telemetry = Telemetry(sources=[], replicas=[], engines=engines, gpu_utilisation={}, warnings=[])
    session = load_workload("fixed", {"prompt_tokens": 1000}).session(0, 0)
    return plan_calibration(30, [session], open_sessions, PromptScaling(), telemetry)


@pytest.mark.parametrize(("open_sessions", "streams"), [(1, 2), (10, 10), (500, 64)])
def test_it_reaches_the_streams_of_the_load(open_sessions, streams):
    assert plan("vllm:num_requests_running 0\n", open_sessions).streams == streams


def test_it_stays_well_within_the_kv_cache():
    assert plan('vllm:cache_config_info{kv_cache_size_tokens="5000"} 1\n', 10).total_tokens == 3000


def test_without_an_engines_metrics_there_is_none():
    assert plan("", 10) is None


def test_an_earlier_run_must_have_measured_decode_steps(tmp_path):
    def write_summary(replicas):
        (tmp_path / "summary.json").write_text(json.dumps({"models": ["m"], "simulated": True, "replicas": replicas}))

    with pytest.raises(BadInput, match="a finished run's folder"):
        read_reused_calibration(str(tmp_path))
    write_summary({"a": {}})
    with pytest.raises(BadInput, match="measured no decode steps"):
        read_reused_calibration(str(tmp_path))
    write_summary({"a": {}, "b": {"decode_steps": [[1, 2, 3, 4]]}})
    assert read_reused_calibration(str(tmp_path)).replicas == {"b": [[1, 2, 3, 4]]}
