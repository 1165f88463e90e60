"""The power of each phase. test_fleet_split.py checks the shares in many more regimes."""

import pytest
from support.virtual import Load, simulate

H100_DECODE_W = {8: 486, 16: 513, 32: 560, 64: 610, 128: 669, 255: 690}  # Llama-3.1-8B, from the ML.ENERGY leaderboard


def test_case_35_the_recommended_second_supports_every_figure(tmp_path):
    run = simulate(tmp_path, Load(users=3, think_s=3), gpu_refresh=1, decode_w=430)
    energy = run.summary.split.energy
    assert energy.idle_w == pytest.approx(122, rel=0.05)
    assert energy.decode_w == pytest.approx(430, rel=0.05)
    assert energy.prefill_share == pytest.approx(run.truth.prefill_energy_share, abs=0.005)


def test_case_41_decode_power_that_follows_the_batch_under_a_load_that_swings(tmp_path):
    load = Load(users=250, swing_s=20, prompt_tokens=500, duration_s=40)
    run = simulate(tmp_path, load, decode_w_by_batch=H100_DECODE_W)
    energy = run.summary.split.energy
    assert energy.prefill_share == pytest.approx(run.truth.prefill_energy_share, abs=0.01)
    assert energy.prefill_w == pytest.approx(700, rel=0.02)
