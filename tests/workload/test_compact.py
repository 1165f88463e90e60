"""A plan in its compressed form."""

import pytest
from support.workloads import sessions

from loadgen.workload.compact import compact
from loadgen.workload.library import builtin_names


@pytest.mark.parametrize("name", builtin_names())
def test_a_plan_in_its_compact_form_has_the_same_steps(name):
    for session in sessions(name, 10):
        small = compact(session)
        assert small.steps == session.steps
        for whole, kept in zip(session.agents, small.agents, strict=True):
            assert kept.steps[-1] == whole.steps[-1]
            assert kept.steps[1:3] == whole.steps[1:3]
