"""The presets and the fit, beside public measurements of real GPUs. benchmarks/twin_on_gpus.py has the whole of it."""

import gpu_data
import pytest
import twin_on_gpus

from loadgen.twin.file import load_twin

pytestmark = pytest.mark.skipif(not gpu_data.FOLDER.exists(), reason="the public GPU data is not on this machine")


def test_h100_gives_the_times_of_the_real_one():
    levels = gpu_data.good_levels().query("rps < 5").iloc[::3]
    errors = twin_on_gpus.level_errors(levels, load_twin("h100").fleet).median()
    assert errors["tpot_s"] < 0.07
    assert errors["ttft_p50_s"] < 0.15


def test_rtx4090_gives_the_times_of_the_real_one():
    assert twin_on_gpus.rtx_errors(load_twin("rtx4090").fleet, first_call=0) == pytest.approx((0, 0), abs=0.05)


def test_a_fit_to_an_a100_with_the_cache_off_predicts_it_with_the_cache_on():
    _, errors = twin_on_gpus.a100_errors()
    assert abs(errors["TPOT p50"]) < 0.05
    assert abs(errors["TTFT p50"]) < 0.2
