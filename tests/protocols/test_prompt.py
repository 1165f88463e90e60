"""The bodies that plans become."""

import json

import pytest
from support.mock import check_history

from loadgen.protocols.dialect import Dialect
from loadgen.protocols.prompt import Conversation, PromptStyle
from loadgen.traces.source import load_workload
from loadgen.workload.scaling import PromptScaling, Template, scale_session

TEMPLATE = Template({}, 14, 11, 56, 50, True, 59, 1.03)


def style(salt="a", corpus=None, models=("m",)):
    return PromptStyle(salt, Dialect(list(models), tool_choice="none"), TEMPLATE, corpus)


def body(conversation, call):
    return json.loads(b"".join(conversation.body(call)))


def root(name="smoke", index=0, **changes):
    return scale_session(load_workload(name, changes).session(0, index), PromptScaling(template=TEMPLATE)).agents[0]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("copilot", {}),
        ("agentx", {"tools.order": "filtered"}),
        ("swe-bench", {"tools.order": "reordered"}),
        ("rag-agent", {}),
        ("smoke", {"tools.count": 0}),
        ("chat", {}),
        ("fixed", {"prompt_tokens": 1}),
    ],
)
def test_every_history_is_one_that_a_strict_server_accepts(name, changes):
    workload = load_workload(name, changes)
    run_style = style()
    checked = 0
    for index in range(12):
        for agent in scale_session(workload.session(1, index), PromptScaling(0.05, 8192, TEMPLATE)).agents:
            conversation = Conversation(run_style, index, agent)
            for call in range(len(agent.steps)):
                check_history(body(conversation, call))
                if call % 3:  # the others failed
                    conversation.add_reply(call, 'a "reply"\\\n\ud83d', 3)
                checked += 1
    assert checked >= 12


def test_the_real_reply_goes_back_and_the_history_only_grows():
    agent = root()
    conversation = Conversation(style(), 1, agent)
    before = body(conversation, 0)["messages"]
    conversation.add_reply(0, "what it said", agent.steps[0].output_tokens)
    after = body(conversation, 1)["messages"]
    assert after[: len(before)] == before
    assert after[len(before)]["content"] == "what it said"


def test_a_history_is_the_same_after_compression_or_when_joined_midway():
    agent = root("swe-bench", context_window=30_000)
    assert any(step.reset for step in agent.steps)
    whole = Conversation(style(), 1, agent)
    compressed = Conversation(style(), 1, agent)
    for call in range(len(agent.steps)):
        compressed.compress()
        assert body(whole, call) == body(compressed, call) == body(Conversation(style(), 1, agent), call)


def test_replies_come_back_whole_after_compression():
    agent = root("swe-bench", context_window=30_000)
    whole = Conversation(style(), 1, agent)
    compressed = Conversation(style(), 1, agent)
    for call, step in enumerate(agent.steps):
        assert body(whole, call) == body(compressed, call)
        for conversation in (whole, compressed):
            conversation.add_reply(call, f'réponse "{call}"', step.output_tokens)
        for _ in range(call % 3):
            compressed.compress()


def test_sessions_share_their_head_and_runs_share_nothing():
    first, second = (body(Conversation(style(), scope, root()), 0) for scope in (1, 2))
    assert first["tools"] == second["tools"]
    assert first["messages"][0] == second["messages"][0]
    assert first["messages"][1] != second["messages"][1]
    other = body(Conversation(style("b"), 1, root()), 0)
    assert first["messages"][0]["content"][:8] != other["messages"][0]["content"][:8]
    assert first["tools"][0]["function"]["name"][:8] != other["tools"][0]["function"]["name"][:8]


def test_a_model_switch_changes_the_model_or_else_the_salt():
    agent = root(model_switch_share=1)
    one = Conversation(style(models=["a"]), 1, agent)
    two = Conversation(style(models=["a", "b"]), 1, agent)
    last = len(agent.steps) - 1
    assert body(one, 0)["messages"][0] != body(one, last)["messages"][0]
    assert body(two, 0)["model"] == "a"
    assert body(two, last)["model"] == "b"


def test_a_users_own_tools_and_text_are_sent(tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = [{"name": f"mine_{n}", "description": "Mine.", "inputSchema": schema} for n in range(3)]
    (tmp_path / "tools.json").write_text(json.dumps({"result": {"tools": tools}}), encoding="utf-16")
    (tmp_path / "text.txt").write_text('größe "quoted" back\\slash\n' * 400)
    sent = body(Conversation(style(corpus=str(tmp_path / "text.txt")), 1, root(**{"tools.file": "tools.json"})), 1)
    check_history(sent)
    assert [tool["function"]["name"][-6:] for tool in sent["tools"]] == ["mine_0", "mine_1", "mine_2"]
    assert 'größe "quoted" back\\slash' in sent["messages"][1]["content"]
