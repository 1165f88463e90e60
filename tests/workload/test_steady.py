"""Joining sessions midway."""

import statistics

from loadgen.traces.source import load_workload
from loadgen.workload.steady import SteadyState


def test_the_steady_state_weighs_sessions_by_their_time():
    workload = load_workload("copilot")
    steady = SteadyState(workload, 0, float("inf"), with_gaps=True)
    entries = [steady.entry(user) for user in range(200)]
    joined = [len(workload.session(0, entry.plan).steps) for entry in entries if entry.agents]
    assert statistics.median(joined) > 3 * 15
    busy = [any(resume.busy_share for resume in entry.agents.values()) for entry in entries]
    assert 0 < statistics.mean(busy) < 0.1
