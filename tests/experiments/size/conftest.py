import pytest


@pytest.fixture(autouse=True)
def _short_simulations(monkeypatch):
    monkeypatch.setattr("loadgen.experiments.size.question._LEAST_CALLS", 200)
