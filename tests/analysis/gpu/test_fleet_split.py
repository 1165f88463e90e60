"""The split of GPU time and energy between prefill and decode, against the simulator's truth in virtual time.

benchmarks/split_accuracy.py measures the same in whole runs, in real time.
"""

from dataclasses import replace

import pytest
from support import command
from support.virtual import Load, simulate

from loadgen.analysis.gpu import steps
from loadgen.analysis.gpu.figures import GpuTimeSource
from loadgen.analysis.summary import analyse
from loadgen.store.metadata import ReusedCalibration
from loadgen.store.run import load as load_run
from loadgen.store.warnings import WarningKind

# The share of GPU time that is prefill runs from 3% to 65% over these.
REGIMES = {
    "one user": (Load(users=1, duration_s=20), {}),
    "light load": (Load(users=4, think_s=3, duration_s=30), {"replicas": 2}),
    "large batches": (Load(users=64, prompt_tokens=500, duration_s=15), {}),
    "long cold prompts": (Load(users=3, prompt_tokens=20_000, output_tokens=100, duration_s=30), {}),
    "agents with a warm cache": (Load(prompt_tokens=2000, calls_per_conversation=12, duration_s=20), {}),
    "thrashing cache": (Load(prompt_tokens=2000, calls_per_conversation=8, duration_s=30), {"kv_tokens": 60_000}),
    "another GPU": (Load(duration_s=40), {"preset": "rtx4090"}),
    "steps that cost otherwise than we fit": (Load(users=16, duration_s=20), {"cost_form": "roofline"}),
    "speculation": (Load(duration_s=20), {"speculation": "eagle"}),
}
NO_FRONT_END = {"frontend_s": 0, "frontend_token_s": 0}
SPARSE_CHUNKS = {
    "4": (Load(duration_s=20), {"stream_interval": 4}),
    "8": (Load(users=40, duration_s=20), {"stream_interval": 8, "cost_form": "roofline"} | NO_FRONT_END),
    "20": (Load(duration_s=30), {"stream_interval": 20}),
    "20 on a 4090": (Load(), {"stream_interval": 20, "preset": "rtx4090"}),
    "8 with preemptions": (Load(users=24, prompt_tokens=3000), {"stream_interval": 8, "kv_tokens": 40_000}),
    "8 with speculation": (Load(duration_s=30), {"stream_interval": 8, "speculation": "eagle"}),
    "hidden tokens": (Load(duration_s=20, hidden_share=0.6), {}),
}
SATURATED = Load(users=60, prompt_tokens=3000, think_s=0, duration_s=15)  # with TIGHT, a call is always waiting
TIGHT = {"kv_tokens": 40_000}


def assert_matches_truth(run, time_error=0.003, energy_error=0.005):
    """The errors are absolute: 0.003 is three tenths of a point."""
    gpu_time = run.summary.split.gpu_time
    assert gpu_time.prefill_share == pytest.approx(run.truth.prefill_share, abs=time_error)
    assert gpu_time.prefill_share_low <= run.truth.prefill_share <= gpu_time.prefill_share_high
    assert gpu_time.idle_s == pytest.approx(run.truth.idle_s, abs=0.05)
    assert run.summary.split.energy.prefill_share == pytest.approx(run.truth.prefill_energy_share, abs=energy_error)


def assert_parts_add_up(run):
    summary = run.summary
    gpu_time = summary.split.gpu_time
    energy = summary.split.energy
    wall_s = len(summary.replicas) * summary.window.seconds
    timeline = run.analysis.timeline.query("replica == '' and time_s > 0")
    assert gpu_time.prefill_s + gpu_time.decode_s + gpu_time.idle_s == pytest.approx(wall_s)
    assert energy.prefill_j + energy.decode_j + energy.idle_j == pytest.approx(summary.energy.joules)
    assert sum(summary.cache.gpu_seconds.values()) == pytest.approx(gpu_time.prefill_s)
    assert timeline["gpu_prefill_share"].mean() == pytest.approx(gpu_time.prefill_s / wall_s, abs=0.003)


@pytest.mark.parametrize("regime", REGIMES)
def test_the_split_is_within_half_a_point_of_the_truth(tmp_path, regime):
    load, fleet = REGIMES[regime]
    run = simulate(tmp_path, load, **fleet)
    assert run.summary.split.gpu_time_source == GpuTimeSource.ESTIMATE
    assert_matches_truth(run)
    assert_parts_add_up(run)


@pytest.mark.parametrize("regime", SPARSE_CHUNKS)
def test_case_34_the_split_holds_where_chunks_do_not_show_each_step(tmp_path, regime):
    load, fleet = SPARSE_CHUNKS[regime]
    run = simulate(tmp_path, load, **fleet)
    assert_matches_truth(run, time_error=0.01, energy_error=0.02)
    assert run.summary.traits.stream_interval == (None if "speculation" in fleet else fleet.get("stream_interval", 1))


def test_the_wait_of_a_long_cached_prompt_before_the_queue_is_not_taken_for_prefill(tmp_path):
    load = Load(users=1, prompt_tokens=2000, output_tokens=40, calls_per_conversation=40, duration_s=40)
    run = simulate(tmp_path, load)
    assert run.summary.split.gpu_time.prefill_share == pytest.approx(run.truth.prefill_share, abs=0.01)


def test_unequal_replicas_each_get_their_own_split(tmp_path):
    load = Load(users=12, duration_s=20)
    run = simulate(tmp_path, load, replicas=2, replica_scales=[0.6, 2], cost_form="roofline")
    assert_matches_truth(run)
    assert list(run.summary.replicas) == ["replica-0", "replica-1"]
    for name, replica in run.summary.replicas.items():
        assert replica.gpu_time.prefill_share == pytest.approx(run.fleet.truth([name]).prefill_share, abs=0.003)


@pytest.mark.parametrize("stream_interval", [1, 4])
def test_a_run_that_is_read_in_slices_gives_the_same_split(tmp_path, monkeypatch, stream_interval):
    whole = simulate(tmp_path, Load(duration_s=10), stream_interval=stream_interval).summary.split.gpu_time
    monkeypatch.setattr(steps, "SLICE_CHUNKS", 700)
    sliced = analyse(load_run(tmp_path / "virtual")).figures.split.gpu_time
    assert sliced.prefill_s == pytest.approx(whole.prefill_s, rel=0.01)
    assert sliced.decode_s == pytest.approx(whole.decode_s, rel=0.01)


def test_a_standing_queue_with_preemptions(tmp_path):
    run = simulate(tmp_path, Load(users=24, prompt_tokens=3000, think_s=0, duration_s=30), **TIGHT)
    assert_matches_truth(run)
    assert_parts_add_up(run)
    assert {finding.kind for finding in run.summary.findings} == {"preemptions", "queueing"}
    assert run.summary.split.energy.idle_w == pytest.approx(122, rel=0.01)


def test_a_saturated_replica_needs_a_calibration_which_can_be_reused(tmp_path):
    calibrated = simulate(tmp_path / "calibrated", SATURATED, **TIGHT)
    assert_matches_truth(calibrated)

    later_load = replace(SATURATED, calibrate=False)
    uncalibrated = simulate(tmp_path / "uncalibrated", later_load, **TIGHT)
    assert "there was no calibration" in uncalibrated.summary.split.gpu_time.prefill_share.reason

    decode_steps = {name: replica.decode_steps for name, replica in calibrated.summary.replicas.items()}
    calibration = ReusedCalibration(models=["sim"], simulated=True, replicas=decode_steps)
    assert_matches_truth(simulate(tmp_path / "reused", later_load, calibration=calibration, **TIGHT))


@pytest.mark.slow
def test_a_whole_run_calibrates_and_a_later_one_reuses_that():
    flags = ["fixed", "--users=4", "--set=prompt_tokens=500", "--sim=replicas=1", "--duration=10s", "--drain=2s"]
    first = command.run(*flags, out="first")
    assert "calibration" in {call["phase"] for call in first.records}

    later = command.run(*flags, "--calibration=first", out="later")
    assert "calibration" not in {call["phase"] for call in later.records}
    assert later.description["calibration"]["replicas"] == {
        name: replica["decode_steps"] for name, replica in first.summary["replicas"].items()
    }


def test_with_30_percent_foreign_traffic_the_split_is_unknown_and_says_why(tmp_path):
    run = simulate(tmp_path, Load(users=10, foreign_users=3, duration_s=20, calibrate=False))
    summary = run.summary
    assert summary.agreement.foreign_share == pytest.approx(0.3, abs=0.05)
    assert "other traffic" in summary.split.gpu_time.prefill_share.reason
    assert "other traffic" in summary.split.energy.prefill_share.reason
    assert "other traffic" in summary.energy.joules_per_output_token.reason
    assert run.warnings(WarningKind.OTHER_TRAFFIC)


def test_case_40_sglang_times_its_own_gpu(tmp_path):
    run = simulate(tmp_path, Load(duration_s=15, named=False), metric_names="sglang", replicas=2)
    split = run.summary.split
    assert split.gpu_time_source == GpuTimeSource.ENGINE
    assert split.gpu_time.prefill_share == pytest.approx(run.truth.prefill_share, abs=0.005)
    assert split.gpu_time.wall_s == pytest.approx(30)
