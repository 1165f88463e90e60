"""The energy that GPUs drew, from exporters as they really are."""

import pytest
from support.components import sampled_gpu
from support.virtual import GPUS, Load, simulate

from loadgen.analysis.gpu.energy import EnergyMethod, MeanPower, gpu_figures, joules_drawn, mean_power, throttled
from loadgen.analysis.window import Window
from loadgen.store.records import Unknown
from loadgen.store.warnings import WarningKind

TEN_SECONDS = Window(0, 10, 10)


def test_power_is_integrated_only_without_a_counter():
    without_counter = sampled_gpu(power_w=[200] * 11)
    with_counter = sampled_gpu(power_w=[200] * 11, energy_j=range(0, 1100, 100))
    assert mean_power([without_counter], TEN_SECONDS) == MeanPower(200, EnergyMethod.INTEGRATED)
    assert mean_power([with_counter], TEN_SECONDS) == MeanPower(100, EnergyMethod.COUNTER)
    assert joules_drawn([without_counter, with_counter], TEN_SECONDS) == 3000


def test_a_counter_that_the_exporter_refreshes_slowly_is_read_at_its_steps():
    gpu = sampled_gpu(energy_j=[100 * (second // 30 * 30) for second in range(200)])
    assert mean_power([gpu], Window(40, 140, 140)).watts == pytest.approx(100)


@pytest.mark.parametrize("duration_s", [20, 60, 300])
def test_case_35_an_exporter_that_refreshes_every_30_seconds(tmp_path, duration_s):
    run = simulate(tmp_path, Load(users=3, think_s=2, duration_s=duration_s), gpu_refresh=30, cost_scale=3)
    summary = run.summary
    if duration_s == 300:
        assert summary.energy.mean_watts == pytest.approx(run.truth.mean_watts, rel=0.03)
    else:
        assert isinstance(summary.energy.mean_watts, Unknown)
    if duration_s >= 60:
        assert summary.traits.refresh_s == {GPUS.name: pytest.approx(30)}
    assert "--collect-interval" in summary.split.energy.idle_w.reason
    assert isinstance(summary.energy.above_idle.joules, Unknown)
    (warning,) = run.warnings(WarningKind.STALE_GPU)
    assert "--collect-interval" in warning


def test_case_36_throttling_is_unknown_without_throttle_reasons(tmp_path):
    (gpu,) = simulate(tmp_path, Load(users=1, duration_s=3), stock_gpu_counters=True).summary.gpus
    assert "CLOCKS_EVENT_REASONS" in gpu.throttled_share.reason


def test_case_36_a_power_cap_is_not_throttling():
    gpu = sampled_gpu(throttle_reasons=[0x4] * 11)
    assert gpu_figures(gpu, TEN_SECONDS).throttled_share == 0


def test_throttling_names_its_reasons():
    throttling = throttled(sampled_gpu(throttle_reasons=[0, 0x40, 0x88, 0x4]), TEN_SECONDS)
    assert throttling.share == 0.5
    assert throttling.reasons == ["hardware slowdown", "power brake", "thermal slowdown"]
