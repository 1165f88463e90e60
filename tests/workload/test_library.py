"""The built-in profiles against their published figures."""

import pytest
from support.workloads import sessions

from loadgen.workload.shape import measure_shape


def near(value):
    return pytest.approx(value, rel=0.15)


def test_copilot():
    shape = measure_shape(sessions("copilot", 2000))
    assert shape.prompt_tokens.p50 == near(68_000)
    assert shape.calls_per_session.p50 == near(15)
    assert shape.calls_per_session.mean == near(40.6)
    assert shape.turns_per_session.p50 == near(3)
    assert shape.turns_per_session.mean == near(6.1)
    assert shape.calls_per_turn.p50 == near(4.5)
    assert shape.think_time_s.p50 == near(4.1 * 60)
    assert shape.agent_initiated_share == pytest.approx(0.87, abs=0.03)
    assert shape.prompt_tokens.total / shape.output_tokens.total > 275
    assert 0.92 < shape.ideal_hit_rate < 0.98


def test_agentx():
    shape = measure_shape(sessions("agentx", 1000))
    assert shape.prompt_tokens.p50 == near(142_000)
    assert shape.output_tokens.p50 == near(444)
    assert shape.calls_per_session.p50 == near(43)
    assert shape.subagent_session_share == pytest.approx(0.44, abs=0.03)
    assert shape.subagents_where_present.p50 == 4
    assert shape.ideal_hit_rate > 0.96


def test_swe_bench():
    sample = sessions("swe-bench", 500)
    shape = measure_shape(sample)
    reply_tokens = sum(step.reply_tokens for session in sample for step in session.steps)
    assert shape.calls_per_session.mean == near(62.4)
    assert 69_000 <= shape.prompt_tokens.mean <= 80_000
    assert 146_000 <= shape.prompt_tokens.max <= 166_000
    assert 1.5 <= shape.new_tokens.mean / shape.output_tokens.mean <= 7.3
    assert 0.29 <= 1 - reply_tokens / shape.output_tokens.total <= 0.68


def test_rag_agent():
    assert measure_shape(sessions("rag-agent", 500)).ideal_hit_rate <= 0.01


def test_chat():
    shape = measure_shape(sessions("chat", 5000))
    prompts = shape.prompt_tokens
    outputs = shape.output_tokens
    assert [prompts.p50, prompts.p95, prompts.p99] == near([600, 1200, 2500])
    assert [outputs.p50, outputs.p95, outputs.p99] == near([180, 500, 900])


def test_fixed_shares_a_prefix_only_when_asked():
    assert measure_shape(sessions("fixed", 100)).ideal_hit_rate == 0
    assert measure_shape(sessions("fixed", 100, shared_prefix_tokens=400)).ideal_hit_rate == pytest.approx(0.396)
