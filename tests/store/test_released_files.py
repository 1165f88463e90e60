"""What release 0.1 stored opens in every later release, and gives the same counts, totals, means and verdicts."""

import json
import re

import pytest
from support.command import lines, loadgen
from support.released import RELEASED, read, released, verdicts

import loadgen as api

# As the experiments were started: tests/fixtures/README.md
LOAD = "fixed --set prompt_tokens=400 --set output_tokens=24 --sim replicas=1 --calibration off --warmup 0"
AB = f"ab {LOAD} --users 2 --duration 2 --trials 2 --tool-checks 0 --b-set sim.cost_scale=2 --tolerance median=20%"
SWEEP = f"sweep {LOAD} --levels 1,2 --duration 3 --max-duration 3 --slo ttft.p50<1s"

# Percentiles, estimates and sentences may improve from release to release. These may not change.
PINNED = re.compile(
    r"valid|complete|simulated|(calls|window|load|throughput|plan|cost)\..*|.*\.(count|mean)|slo\.(.*\.)?met"
    r"|cache\.(hit_rate|ideal_hit_rate|server_hit_rate)|energy\.(joules|gpus|joules_per_output_token)"
)


def flat(value, path=""):
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {name: leaf for key, item in value.items() for name, leaf in flat(item, f"{path}.{key}".lstrip(".")).items()}


def keys(value, path=""):
    """Every key at every depth. The items of a list share their keys."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    return {key for name, item in value.items() for key in (f"{path}.{name}", *keys(item, f"{path}.{name}"))}


def assert_summary_stands(summary, name):
    stored = read(RELEASED / name / "summary.json")
    # `missing` lists the figures that are unknown, and `findings` are advice: a later release may have fewer.
    assert keys(stored | {"missing": {}, "findings": []}) - keys(summary) == set()
    pinned = {
        key: value
        for key, value in flat(stored).items()
        if PINNED.fullmatch(key) and not key.startswith(("missing", "findings")) and value is not None
    }
    assert {"calls.ok", "ttft_s.mean", "throughput.output_tokens_per_s", "valid"} <= pinned.keys()
    rebuilt = flat(summary)
    assert {key: rebuilt[key] for key in pinned} == pytest.approx(pinned, rel=1e-6)


def assert_verdicts_stand(comparison, name):
    stored = verdicts(read(RELEASED / name / "comparison.json"))
    assert stored.items() <= verdicts(comparison).items()


def raw_files(path):
    return {file.relative_to(path): file.read_bytes() for file in path.rglob("*") if file.suffix in (".jsonl", ".bin")}


def test_report_rebuilds_a_run():
    path = released("run")
    (path / "summary.json").unlink()
    assert loadgen("report", path).status == 0
    assert_summary_stands(read(path / "summary.json"), "run")
    assert (path / "report.html").exists()
    assert raw_files(path) == raw_files(RELEASED / "run")


@pytest.mark.parametrize("name", ["run", "mirror/primary", "sweep/02-2"])
def test_python_loads_a_run(name):
    results = api.load(released(name, "copy"))
    assert_summary_stands(results.summary, name)
    assert len(results.calls) == len(lines(RELEASED / name / "calls.jsonl"))
    assert "engine" in set(results.samples["kind"])


def test_compare_gives_an_experiments_verdict():
    released("ab")
    result = loadgen("compare", "ab/a", "ab/b", "--tolerance", "median=20%", "--json")
    assert result.status == 1
    assert_verdicts_stand(json.loads(result.stdout), "ab")


def test_case_58_report_rebuilds_a_released_mirror():
    path = released("mirror")
    assert loadgen("report", path).status == 0
    assert_verdicts_stand(read(path / "comparison.json"), "mirror")
    assert_verdicts_stand(api.compare(path / "primary", path / "shadow"), "mirror")  # its settings outlive that
    assert_summary_stands(read(path / "shadow/summary.json"), "mirror/shadow")
    stored = flat(read(RELEASED / "mirror/comparison.json")["mirror"])
    rebuilt = flat(read(path / "comparison.json")["mirror"])
    counts = [key for key in stored if key not in ("allowed.ttft_s", "allowed.queueing")]  # those two are estimates
    assert {key: rebuilt[key] for key in counts} == pytest.approx({key: stored[key] for key in counts})


def test_a_capture_is_inspected_and_replayed():
    captured = lines(released("mirror") / "capture.jsonl")
    shape = json.loads(loadgen("inspect", "mirror", "--json").stdout)
    assert (shape["sessions"], shape["calls"]) == (8, 48)
    assert shape["prompt_tokens"]["total"] == sum(line["prompt_tokens"] for line in captured)
    quickly = ("--speed", 20, "--sim", "cost_scale=0.01", "--calibration", "off", "--workers", 1)
    replayed = json.loads(loadgen("replay", "mirror", *quickly, "--json").stdout)
    assert replayed["calls"]["ok"] == 48
    assert replayed["plan"]["output_tokens"]["planned"] == sum(line["output_tokens"] for line in captured)


def test_a_finished_experiment_resumes_to_its_verdict_and_sends_nothing():
    path = released("ab")
    (path / "comparison.json").unlink()
    result = loadgen(*AB.split(), "--resume", "--out", path)
    assert result.status == 1, result.stderr
    assert_verdicts_stand(read(path / "comparison.json"), "ab")
    assert raw_files(path) == raw_files(RELEASED / "ab")


def test_an_experiment_resumes_with_a_number_that_looks_like_thousands():
    state = released("ab") / "experiment.json"
    state.write_text(state.read_text().replace('"cost_scale": 2', '"cost_scale": 1.25'))
    result = loadgen(*AB.replace("cost_scale=2", "cost_scale=1.250").split(), "--resume", "--out", state.parent)
    assert result.status == 1, result.stderr


def test_a_finished_sweep_resumes_to_its_capacity_and_sends_nothing():
    path = released("sweep")
    (path / "sweep.json").unlink()
    result = loadgen(*SWEEP.split(), "--resume", "--out", path)
    assert result.status == 0, result.stderr
    stored = read(RELEASED / "sweep/sweep.json")
    rebuilt = read(path / "sweep.json")
    assert keys(stored) - keys(rebuilt) == set()
    assert stored["capacity"].items() <= rebuilt["capacity"].items()
    assert [(level["load"], level["verdict"]) for level in rebuilt["levels"]] == [(1, "met"), (2, "met")]
    assert raw_files(path) == raw_files(RELEASED / "sweep")
