"""GPU time and energy against the simulator's truth. benchmarks/split_accuracy.py has more regimes, in longer runs."""

import json
import subprocess

import numpy as np
import pytest
from split_accuracy import record, true_shares
from support.command import COMMAND, loadgen, run, until

from loadgen.analysis.gpu import decode_model, steps
from loadgen.analysis.gpu.time_estimate import Split
from loadgen.analysis.stats.spans import Spans
from loadgen.analysis.summary import analyse
from loadgen.analysis.window import Window
from loadgen.store.run import load

SATURATED = "fixed --users 12 --set prompt_tokens=2k --set output_tokens.median=100 --set output_tokens.mean=130"
TIGHT = {"replicas": 1, "kv_tokens": 12_800}


def checked(folder, flags, fleet, duration):
    record(folder, flags, fleet, duration)
    analysis = analyse(stored := load(folder / "run"))
    summary = analysis.summary
    split, (seconds, joules) = summary["split"], true_shares(folder, stored, summary["window"])
    assert split["gpu_time"]["prefill_share"] == pytest.approx(seconds, abs=0.05), summary["missing"]
    assert split["energy"]["prefill_share"] == pytest.approx(joules, abs=0.05), summary["missing"]
    wall_s = len(summary["replicas"]) * summary["window"]["seconds"]
    assert sum(split["gpu_time"][f"{phase}_s"] for phase in ("prefill", "decode", "idle")) == pytest.approx(wall_s)
    assert sum(split["energy"][f"{p}_j"] for p in ("prefill", "decode", "idle")) == pytest.approx(
        summary["energy"]["joules"]
    )
    assert sum(summary["cache"]["gpu_seconds"].values()) == pytest.approx(split["gpu_time"]["prefill_s"])
    fleet_rows = analysis.timeline.query("replica == '' and time_s > 0")
    assert fleet_rows["gpu_prefill_share"].mean() * wall_s == pytest.approx(split["gpu_time"]["prefill_s"], rel=0.05)
    return stored, summary


@pytest.mark.slow
def test_unequal_replicas_whose_steps_cost_otherwise_than_we_fit(tmp_path, monkeypatch):
    stored, summary = checked(
        tmp_path, "demo --users 10", {"replica_scales": [0.6, 1.2], "cost_form": "roofline"}, "15s"
    )
    for name, replica in summary["replicas"].items():
        true, _ = true_shares(tmp_path, stored, summary["window"], [name])
        assert replica["gpu_time"]["prefill_share"] == pytest.approx(true, abs=0.05)
    monkeypatch.setattr(steps, "SLICE_CHUNKS", 700)
    assert analyse(stored).summary["split"]["gpu_time"] == pytest.approx(summary["split"]["gpu_time"], rel=0.03)


@pytest.mark.slow
def test_a_saturated_replica_needs_a_calibration_which_can_be_reused(tmp_path):
    stored, summary = checked(tmp_path, SATURATED, TIGHT, "30s")
    assert {"preemptions", "queueing"} <= {finding["kind"] for finding in summary["findings"]}
    assert summary["split"]["energy"]["idle_w"] in (None, pytest.approx(122, rel=0.15))
    calibration = stored.calls.query("phase == 'calibration'")
    assert 0 < (calibration["start_s"] + calibration["duration_s"]).max() - calibration["start_s"].min() <= 3

    checked(tmp_path / "again", f"{SATURATED} --calibration {tmp_path / 'run'}", TIGHT, "12s")
    again = load(tmp_path / "again/run")
    assert "calibration" not in set(again.calls["phase"]) and again.description["calibration"]["replicas"]


@pytest.mark.slow
def test_with_30_percent_foreign_traffic_the_split_is_null_and_says_why(fleet, tmp_path):
    flags = ["fixed", "--set", "output_tokens=20", "--target", fleet(replicas=1), "--calibration", "off"]
    with subprocess.Popen([*COMMAND, "run", *flags, "--users=3", "--duration=60s", "--out=others"]) as others:
        try:
            until(
                lambda: (
                    (tmp_path / "others/events.jsonl").exists() and (tmp_path / "others/events.jsonl").stat().st_size
                )
            )
            summary = run(*flags, "--users", 7, "--duration", "8s").summary
        finally:
            others.terminate()
    assert 0.25 < summary["agreement"]["foreign_share"] < 0.6
    assert summary["split"]["gpu_time"]["prefill_share"] is None and summary["split"]["energy"]["prefill_share"] is None
    assert "other traffic" in summary["missing"]["split.gpu_time.prefill_share"]


def test_a_config_ties_replicas_to_their_gpus_and_prices_give_costs(fleet, tmp_path):
    url = fleet()
    replicas = [
        {"name": f"replica-{n}", "metrics": f"{url}/metrics", "engine": n, "gpus": [f"{url}/gpu/metrics#gpu={n}"]}
        for n in range(2)
    ]
    (tmp_path / "c.yaml").write_text(json.dumps({"target": url, "replicas": replicas, "gpu_hour_price": 3.6}))
    summary = run("smoke", "--config", "c.yaml", "--users", 8, "--duration", "5s").summary
    joules, tokens = summary["energy"]["joules"], summary["throughput"]["output_tokens_per_s"] * 5
    assert sum(each["energy"]["joules"] for each in summary["replicas"].values()) == pytest.approx(joules)
    assert summary["energy"]["joules_per_output_token"] == pytest.approx(joules / tokens)
    assert summary["cost"]["per_million_output_tokens"] == pytest.approx(2 * 5 * 0.001 / tokens * 1e6)
    priced = json.loads(loadgen("report", "out", "--kwh-price", 0.36, "--json").stdout)["cost"]
    assert priced["parts"] == pytest.approx({"gpus": 0.01, "electricity": joules * 1e-7})


def test_a_model_far_from_its_measurements_says_that_it_is_unsure():
    batch = np.repeat([1.0, 2, 4, 8, 2, 4], 30)
    context = batch * np.repeat([100, 100, 100, 100, 9000, 9000], 30)
    table = decode_model.cells(batch, context, 0.01 + 1e-4 * batch + 1e-7 * context)
    model = decode_model.fit(table, 6, 40_000)
    assert model.coefficients == pytest.approx([0.01, 1e-4, 1e-7], rel=1e-3) and model.error < 0.05
    assert decode_model.fit(table[:1], 64, 400_000).error > 0.5


def test_a_fit_too_poor_to_use_is_null():
    split = Split(np.array([0.0, 10]), *(np.array([0.0, seconds]) for seconds in (5, 5, 3)))
    assert "poor fit" in split.figures(Window(0, 10, 10))["prefill_share"].reason


def test_spans_count_overlaps_once():
    spans = Spans(np.array([5.0, 0, 1]), np.array([6.0, 3, 2]))
    assert list(spans.within(np.array([-1.0, 2.5]), np.array([9.0, 5.5]))) == [4, 1]
