"""The bodies that plans become."""

import json

import pytest
from support.mock import check_history

from loadgen.protocols.chat import Dialect
from loadgen.protocols.prompt import Conversation, Voice
from loadgen.traces.source import load_workload
from loadgen.workload.scaling import PromptScaling, Template, fitted

TEMPLATE = Template({}, 14, 11, 56, 50, True, 59, 1.03)


def voice(salt="a", corpus=None, models=("m",)):
    return Voice(salt, Dialect(list(models), tool_choice="none"), TEMPLATE, corpus)


def body(conversation, call):
    return json.loads(b"".join(conversation.body(call)))


def root(name="smoke", index=0, **changes):
    return fitted(load_workload(name, changes).session(0, index), PromptScaling(template=TEMPLATE)).agents[0]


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
    workload, writer, checked = load_workload(name, changes), voice(), 0
    for index in range(12):
        for agent in fitted(workload.session(1, index), PromptScaling(0.05, 8192, TEMPLATE)).agents:
            conversation = Conversation(writer, index, agent)
            for call in range(len(agent.steps)):
                check_history(body(conversation, call))
                if call % 3:  # the others failed
                    conversation.heard(call, 'a "reply"\\\n\ud83d', 3)
                checked += 1
    assert checked >= 12


def test_the_real_reply_goes_back_and_the_history_only_grows():
    agent = root()
    conversation = Conversation(voice(), 1, agent)
    before = body(conversation, 0)["messages"]
    conversation.heard(0, "what it said", agent.steps[0].output_tokens)
    after = body(conversation, 1)["messages"]
    assert after[: len(before)] == before
    assert after[len(before)]["content"] == "what it said"


def test_a_history_is_the_same_after_a_rest_or_when_joined_midway():
    agent = root("swe-bench", context_window=30_000)
    assert any(step.reset for step in agent.steps)
    whole, rested = Conversation(voice(), 1, agent), Conversation(voice(), 1, agent)
    for call in range(len(agent.steps)):
        rested.rest()
        assert body(whole, call) == body(rested, call) == body(Conversation(voice(), 1, agent), call)


def test_replies_come_back_whole_after_rests():
    agent = root("swe-bench", context_window=30_000)
    whole, rested = Conversation(voice(), 1, agent), Conversation(voice(), 1, agent)
    for call, step in enumerate(agent.steps):
        assert body(whole, call) == body(rested, call)
        for conversation in (whole, rested):
            conversation.heard(call, f'réponse "{call}"', step.output_tokens)
        for _ in range(call % 3):
            rested.rest()


def test_sessions_share_their_head_and_runs_share_nothing():
    first, second = (body(Conversation(voice(), scope, root()), 0) for scope in (1, 2))
    assert (first["tools"], first["messages"][0]) == (second["tools"], second["messages"][0])
    assert first["messages"][1] != second["messages"][1]
    other = body(Conversation(voice("b"), 1, root()), 0)
    for opening in (lambda b: b["messages"][0]["content"], lambda b: b["tools"][0]["function"]["name"]):
        assert opening(first)[:8] != opening(other)[:8]


def test_a_model_switch_changes_the_model_or_else_the_salt():
    agent = root(model_switch_share=1)
    one, two = (Conversation(voice(models=models), 1, agent) for models in (["a"], ["a", "b"]))
    last = len(agent.steps) - 1
    assert body(one, 0)["messages"][0] != body(one, last)["messages"][0]
    assert (body(two, 0)["model"], body(two, last)["model"]) == ("a", "b")


def test_a_users_own_tools_and_text_are_sent(tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = [{"name": f"mine_{n}", "description": "Mine.", "inputSchema": schema} for n in range(3)]
    (tmp_path / "tools.json").write_text(json.dumps({"result": {"tools": tools}}), encoding="utf-16")
    (tmp_path / "text.txt").write_text('größe "quoted" back\\slash\n' * 400)
    sent = body(Conversation(voice(corpus=str(tmp_path / "text.txt")), 1, root(**{"tools.file": "tools.json"})), 1)
    check_history(sent)
    assert [tool["function"]["name"][-6:] for tool in sent["tools"]] == ["mine_0", "mine_1", "mine_2"]
    assert 'größe "quoted" back\\slash' in sent["messages"][1]["content"]
