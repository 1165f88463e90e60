import numpy as np
import pytest

from loadgen.analysis.gpu.decode_model import DecodeSteps, fit_decode_model

BATCH = np.repeat([1.0, 2, 4, 8, 2, 4], 30)
CONTEXT = BATCH * np.repeat([100, 100, 100, 100, 9000, 9000], 30)
STEPS = DecodeSteps(BATCH, CONTEXT, 0.01 + 1e-4 * BATCH + 1e-7 * CONTEXT, np.ones(len(BATCH))).averaged()


def test_the_costs_of_a_step_are_recovered():
    model = fit_decode_model(STEPS, batch=6, context=40_000)
    assert model.step_s == pytest.approx(0.01, rel=1e-3)
    assert model.call_s == pytest.approx(1e-4, rel=1e-3)
    assert model.context_token_s == pytest.approx(1e-7, rel=1e-3)
    assert model.error < 0.05


def test_a_model_far_from_its_measurements_says_that_it_is_unsure():
    assert fit_decode_model(STEPS.only(STEPS.batch == 1), batch=64, context=400_000).error > 0.5


def test_too_few_steps_give_no_model():
    assert fit_decode_model(DecodeSteps.from_rows([[1, 100, 0.01, 9]]), batch=1, context=100) is None
