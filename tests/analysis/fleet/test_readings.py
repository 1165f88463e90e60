"""Telemetry with bad readings, other units, and pages that refresh slowly."""

import pytest
from support.virtual import METRICS, Load, simulate

from loadgen.analysis.gpu.energy import EnergyMethod
from loadgen.store.samples import ComponentKind
from loadgen.store.warnings import WarningKind

SHORT = Load(users=2, duration_s=20, calibrate=False)


def values_of(samples, kind):
    return [sample["values"] for sample in samples if sample["kind"] == kind]


@pytest.mark.parametrize(
    ("metric", "value"),
    [("utilisation", 8_083_349.05), ("power_w", 65_535), ("power_w", -1), ("energy_j", 1e12), ("energy_j", 0)],
)
def test_case_49_an_impossible_reading_is_dropped_and_counted(tmp_path, metric, value):
    def spoil(samples):
        values_of(samples, ComponentKind.GPU)[20][metric] = value

    run = simulate(tmp_path, SHORT, edit_samples=spoil)
    (gpu,) = run.summary.gpus
    assert gpu.dropped_readings == {metric: 1}
    assert run.warnings(WarningKind.IMPOSSIBLE_READINGS)
    assert gpu.gauge("utilisation").max <= 1
    assert gpu.gauge("power_w").mean == pytest.approx(run.truth.mean_watts, rel=0.02)
    assert run.summary.energy.mean_watts == pytest.approx(run.truth.mean_watts, rel=0.01)
    assert run.summary.energy.method == EnergyMethod.COUNTER


@pytest.mark.parametrize("first_j", [0, 9e15])
def test_an_impossible_first_energy_reading_does_not_spoil_the_rest(tmp_path, first_j):
    def spoil(samples):
        readings = values_of(samples, ComponentKind.GPU)
        for values in readings:
            values["energy_j"] += 5e8
        readings[0]["energy_j"] = first_j

    summary = simulate(tmp_path, SHORT, edit_samples=spoil).summary
    assert summary.gpus[0].dropped_readings == {"energy_j": 1}
    assert summary.energy.method == EnergyMethod.COUNTER


@pytest.mark.parametrize("names", ["vllm-0.8", "ray"])
def test_case_50_older_and_relayed_metrics_are_read_in_tokens(tmp_path, names):
    load = Load(users=4, duration_s=5, calls_per_conversation=4)
    summary = simulate(tmp_path, load, metric_names=names, replicas=2).summary
    cached = summary.agreement.totals.cached_tokens
    assert cached.ours > 0
    assert cached.server == cached.ours
    assert len(summary.engines) == 2


def test_case_50_a_page_that_refreshes_slowly_is_not_missing_a_replica(tmp_path):
    def refresh_every_ten_seconds(samples):
        engine_samples = [sample for sample in samples if sample["kind"] == ComponentKind.ENGINE]
        for sample in engine_samples:
            if int(sample["at_s"]) % 10 == 0:
                shown = sample["values"]
            sample["values"] = shown

    run = simulate(tmp_path, Load(duration_s=55, drain_s=1), edit_samples=refresh_every_ten_seconds)
    assert run.summary.agreement.foreign_share == 0
    assert run.summary.stalls.count == 0
    assert run.summary.traits.refresh_s == {METRICS.name: pytest.approx(10)}
    assert run.warnings(WarningKind.STALE_ENGINE)
