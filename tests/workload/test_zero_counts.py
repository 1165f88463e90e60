"""In a profile, 0 means none."""

from loadgen.traces.source import load_workload


def test_no_subagent_and_no_retrieval():
    workload = load_workload("demo", {"subagents.count": 0, "retrieval.tokens": 0})
    for index in range(20):
        session = workload.session(0, index)
        assert len(session.agents) == 1
        assert not session.steps[0].retrieved_tokens


def test_no_tools_even_for_subagents():
    session = load_workload("smoke", {"tools.count": 0, "subagents.session_share": 1}).session(0, 0)
    assert not any(step.head.catalogue for step in session.steps)
