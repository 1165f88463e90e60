"""GPU hosts with more than our cards in them."""

import pytest
from support.virtual import Load, simulate

from loadgen.analysis.gpu.roles import GpuRole
from loadgen.store.warnings import WarningKind

SHORT = Load(users=4, duration_s=5)


def test_case_31_idle_gpus_and_another_jobs_are_named_and_not_charged(tmp_path):
    run = simulate(tmp_path, SHORT, idle_gpus=2, other_job_gpus=1, settings={"gpu_hour_price": 3600})
    summary = run.summary
    assert [gpu.role for gpu in summary.gpus] == [GpuRole.SERVING, GpuRole.IDLE, GpuRole.IDLE, GpuRole.OTHER_JOB]
    assert summary.energy.gpus == 1
    assert summary.energy.mean_watts == pytest.approx(run.truth.mean_watts, rel=0.02)
    assert summary.cost.total == pytest.approx(5)
    idle, other_job = run.warnings(WarningKind.GPUS_LEFT_OUT)
    assert "GPU 1 of simulated, GPU 2 of simulated" in idle
    assert "GPU 3 of simulated" in other_job


def test_case_31_where_it_cannot_be_told_the_flag_is_named(tmp_path):
    run = simulate(tmp_path, Load(users=1, think_s=5, duration_s=100), other_job_gpus=1, gpu_refresh=30)
    assert run.summary.energy.gpus == 2
    (warning,) = run.warnings(WarningKind.GPU_ROLES_UNSURE)
    assert "--gpu URL#gpu=0,1" in warning


def test_case_31_a_card_that_mig_shares_gives_no_energy_per_token(tmp_path):
    energy = simulate(tmp_path, SHORT, mig=True).summary.energy
    assert "MIG" in energy.joules_per_output_token.reason


def test_a_replica_that_got_no_call_still_has_its_gpu_counted(tmp_path):
    run = simulate(tmp_path, Load(users=1, duration_s=20), replicas=2)
    assert run.summary.energy.mean_watts == pytest.approx(run.truth.mean_watts, rel=0.01)
