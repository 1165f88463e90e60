import pytest


@pytest.fixture(autouse=True)
def _retry_at_once(monkeypatch):
    monkeypatch.setattr("loadgen.preflight.prober._RETRY_PAUSES_S", (0, 0))
