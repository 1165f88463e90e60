"""GPU hosts as they really are: with other cards, slow exporters, stock counters and bad readings."""

import pytest
from support.command import run
from support.virtual import Load, analysed

from loadgen.telemetry.prometheus import parse

SHORT = Load(users=4, duration_s=20)
H100_DECODE_W = {8: 486, 16: 513, 32: 560, 64: 610, 128: 669, 255: 690}  # Llama-3.1-8B, from the ML.ENERGY leaderboard


def warned(summary, text):
    return any(text in warning for warning in summary["warnings"])


def test_case_31_idle_gpus_and_another_jobs_are_named_and_not_charged():
    fleet = ("--sim=replicas=1", "--sim=idle_gpus=5", "--sim=other_job_gpus=2")
    result = run("smoke", "--duration", "2s", "--sample-interval", "200ms", "--gpu-hour-price", 3600, *fleet)
    summary = result.summary
    assert summary["energy"]["gpus"] == 1 and summary["energy"]["mean_watts"] < 700
    assert summary["cost"]["total"] == pytest.approx(2)
    assert [gpu["role"] for gpu in summary["gpus"]] == ["serving", *["idle"] * 5, *["other_job"] * 2]
    assert result.warned("GPU 5 of simulated") and result.warned("GPU 7 of simulated")


def test_case_31_where_it_cannot_be_told_the_flag_is_named(tmp_path):
    summary, _ = analysed(tmp_path, Load(users=4, duration_s=100), other_job_gpus=1, gpu_refresh=30)
    assert summary["energy"]["gpus"] == 2 and warned(summary, "--gpu URL#gpu=0,1")


def test_case_31_a_card_that_mig_shares_gives_no_energy_per_token(tmp_path):
    summary, _ = analysed(tmp_path, SHORT, mig=True)
    assert summary["energy"]["joules_per_output_token"] is None
    assert "MIG" in summary["missing"]["energy.joules_per_output_token"]


def test_a_replica_that_got_no_call_still_has_its_gpu_counted(tmp_path):
    summary, truth = analysed(tmp_path, Load(users=1, duration_s=20), replicas=2)
    assert summary["energy"]["mean_watts"] == pytest.approx(truth.mean_watts, rel=0.01)


@pytest.mark.parametrize(("duration_s", "supported"), [(20, False), (60, False), (300, True)])
def test_case_35_an_exporter_that_refreshes_every_30_seconds(tmp_path, duration_s, supported):
    summary, truth = analysed(tmp_path, Load(users=3, think_s=2, duration_s=duration_s), gpu_refresh=30)
    assert summary["energy"]["mean_watts"] == (pytest.approx(truth.mean_watts, rel=0.03) if supported else None)
    assert summary["split"]["energy"]["idle_w"] is None and summary["energy"]["above_idle"]["joules"] is None
    assert "--collect-interval" in summary["missing"]["split.energy.idle_w"] and warned(summary, "--collect-interval")
    assert duration_s < 60 or summary["traits"]["refresh_s"] == {"http://fleet/gpu/metrics": pytest.approx(30)}


def test_case_35_the_recommended_second_supports_every_figure(tmp_path):
    summary, truth = analysed(tmp_path, Load(users=3, think_s=3), gpu_refresh=1)
    assert summary["split"]["energy"]["idle_w"] == pytest.approx(122, rel=0.05)
    assert summary["split"]["energy"]["prefill_share"] == pytest.approx(truth.prefill_energy_share, abs=0.005)


@pytest.mark.parametrize("stock", [True, False])
def test_case_36_throttling_is_unknown_without_throttle_reasons(tmp_path, stock):
    summary, _ = analysed(tmp_path, SHORT, stock_gpu_counters=stock)
    assert summary["gpus"][0]["throttled_share"] == (None if stock else 0)
    assert ("CLOCKS_EVENT_REASONS" in summary["missing"].get("gpus.0.throttled_share", "")) == stock


@pytest.mark.parametrize(("exported", "asked"), [("hostname", "Hostname"), ("Hostname", "hostname")])
def test_case_36_a_host_is_chosen_by_either_spelling(exported, asked):
    page = "".join(f'DCGM_FI_DEV_POWER_USAGE{{UUID="{host}",{exported}="{host}"}} 100\n' for host in "ab")
    assert [gpu.info["host"] for gpu in parse(page, {asked: ["b"]})] == ["b"]


def test_case_41_decode_power_that_follows_the_batch_under_a_load_that_swings(tmp_path):
    load = Load(users=250, swing_s=30, prompt_tokens=500, duration_s=60)
    summary, truth = analysed(tmp_path, load, decode_w_by_batch=H100_DECODE_W)
    assert summary["split"]["energy"]["prefill_share"] == pytest.approx(truth.prefill_energy_share, abs=0.01)
    assert summary["split"]["energy"]["prefill_w"] == pytest.approx(700, rel=0.02)


@pytest.mark.parametrize(
    ("metric", "value"),
    [("utilisation", 8_083_349.05), ("power_w", 65_535), ("power_w", -1), ("energy_j", 1e12), ("energy_j", 0)],
)
def test_case_49_an_impossible_reading_is_dropped_and_counted(tmp_path, metric, value):
    def spoil(samples):
        [sample for sample in samples if sample["kind"] == "gpu"][20]["values"][metric] = value

    summary, truth = analysed(tmp_path, SHORT, edit_samples=spoil)
    (gpu,) = summary["gpus"]
    assert gpu["dropped_readings"] == {metric: 1} and warned(summary, "impossible")
    assert gpu["utilisation"]["max"] <= 1 and gpu["power_w"]["mean"] == pytest.approx(truth.mean_watts, rel=0.02)
    assert (summary["energy"]["mean_watts"], summary["energy"]["method"]) == (
        pytest.approx(truth.mean_watts, rel=0.01),
        "counter",
    )


@pytest.mark.parametrize("first_j", [0, 9e15])
def test_an_impossible_first_energy_reading_does_not_spoil_the_rest(tmp_path, first_j):
    def spoil(samples):
        readings = [sample["values"] for sample in samples if sample["kind"] == "gpu"]
        for values in readings:
            values["energy_j"] += 5e8
        readings[0]["energy_j"] = first_j

    summary, _ = analysed(tmp_path, SHORT, edit_samples=spoil)
    assert summary["gpus"][0]["dropped_readings"] == {"energy_j": 1}
    assert summary["energy"]["method"] == "counter"
