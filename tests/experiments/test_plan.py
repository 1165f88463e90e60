"""The load that the settings and the workload's defaults come to."""

import pytest
from support.flags import settings_of

from loadgen.experiments import resources
from loadgen.experiments.plan import plan_load


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"users": 8, "duration": 60, "warmup": 6}),
        (["--duration", "1h"], {"users": 8, "duration": 3600, "warmup": 60}),
        (["--sessions", 3], {"users": 3, "duration": None, "warmup": 0}),
        (["--rate", 2, "--warmup", 0], {"users": None, "duration": 60, "warmup": 0}),
    ],
)
def test_defaults_come_from_the_workload(flags, expected):
    settings = plan_load(settings_of("fixed", *flags)).settings
    assert settings.model_dump(include=set(expected)) == expected


@pytest.mark.parametrize(
    ("flags", "cores", "workers"),
    [
        (["--users", 8], 8, 1),
        (["--users", 600], 8, 3),
        (["--users", 600], 2, 1),
        (["--users", 2, "--workers", 5], 8, 2),
    ],
)
def test_workers_follow_the_load_and_the_cores(monkeypatch, flags, cores, workers):
    monkeypatch.setattr(resources, "_usable_cores", lambda: cores)
    assert plan_load(settings_of("fixed", *flags)).settings.workers == workers
