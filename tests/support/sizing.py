"""Small workloads and questions for the search of `size`."""

import json
from contextlib import contextmanager
from pathlib import Path

from loadgen.experiments.size.question import ask
from loadgen.experiments.size.trials import running_trials
from loadgen.sizing.settings import SizeSettings

AGENTS = {
    "tools": {"count": 40, "tokens": 8000},
    "opening_tokens": 20_000,
    "turns": 3,
    "calls_per_turn": 4,
    "output_tokens": 50,
    "tool_result_tokens": 300,
    "tool_time": {"median": 3, "mean": 4},
    "think_time": {"median": 20, "mean": 30},
}


def write_profile(profile):
    Path("team.yaml").write_text(json.dumps(profile))
    return "team.yaml"


@contextmanager
def trials_of(profile, slo, people=20, **sim):
    settings = SizeSettings(workload=write_profile(profile), people=people, slo=[slo], twin="h100", sim=sim)
    with running_trials(ask(settings), lambda _: None) as trials:
        yield trials
