"""What synthesis promises."""

import hashlib
import json
from collections import Counter

import pytest
from support.workloads import sessions

from loadgen.protocols.dialect import Dialect
from loadgen.protocols.prompt import Conversation, PromptStyle
from loadgen.traces.source import load_workload
from loadgen.workload.library import builtin_names, parse_profile
from loadgen.workload.scaling import Template
from loadgen.workload.session import Rewrite
from loadgen.workload.shape import measure_shape
from loadgen.workload.steady import timeline
from loadgen.workload.workload import Workload


def describe_step(step):
    """Waits are rounded, since their last digits depend on the platform's exp()."""
    lengths = [step.head.tokens, step.prompt_tokens, step.output_tokens, step.inputs, step.reply_tokens]
    return [step.turn, *lengths, round(step.wait_s, 4), step.role, step.reset, step.joins]


def digests(name):
    """Of the first sessions of seed 7, and of the first bodies that each of their agents sends."""
    workload = load_workload(name)
    style = PromptStyle("salt", Dialect(["m"]), Template())
    plans = hashlib.sha256()
    bodies = hashlib.sha256()
    for index in range(5):
        for agent in workload.session(7, index).agents:
            plans.update(json.dumps([agent.name, agent.after, *map(describe_step, agent.steps)]).encode())
            conversation = Conversation(style, index, agent)
            for call in range(min(3, len(agent.steps))):
                bodies.update(b"".join(conversation.body(call)))
    return {"sessions": plans.hexdigest()[:12], "bodies": bodies.hexdigest()[:12]}


PINNED = {
    "agentx": {"sessions": "33ffea3b665c", "bodies": "1b4e06a0e8bc"},
    "chat": {"sessions": "9c32f541b4bf", "bodies": "a319688d5ac2"},
    "copilot": {"sessions": "bbc67fa3adbf", "bodies": "365d5eec2181"},
    "demo": {"sessions": "a05e0ec9da63", "bodies": "ae7d56e156a9"},
    "fixed": {"sessions": "cffdb74823b5", "bodies": "32a461e5f5a8"},
    "rag-agent": {"sessions": "00485dbe9067", "bodies": "a5c25f68f034"},
    "smoke": {"sessions": "f674cdd811f5", "bodies": "09c138b99e24"},
    "swe-bench": {"sessions": "ba24c78fe1de", "bodies": "130b53bd1e25"},
    "team": {"sessions": "42c9edecf949", "bodies": "88c75e9b0ac7"},
}


@pytest.mark.parametrize("name", PINNED)
def test_a_seed_gives_the_sessions_and_bodies_that_it_always_has(name):
    """A change here means that runs made before it cannot be compared with runs made after it."""
    assert digests(name) == PINNED[name]


@pytest.mark.parametrize("name", builtin_names())
def test_a_session_depends_on_seed_and_index_alone(name):
    workload = load_workload(name)
    stored_profile = json.loads(workload.profile.model_dump_json())
    on_a_worker = Workload(name, parse_profile(stored_profile, name))
    assert [workload.session(5, index) for index in range(20)][-1] == on_a_worker.session(5, 19)
    if name != "fixed":
        assert workload.session(6, 19) != workload.session(5, 19)


def test_compaction_keeps_every_call_within_the_profiles_window():
    all_steps = [step for session in sessions("copilot", 300) for step in session.steps]
    assert max(step.prompt_tokens for step in all_steps) <= 0.85 * 128_000
    assert {step.prompt_tokens - step.head.tokens for step in all_steps if step.reset} == {12_800}


@pytest.mark.parametrize(
    ("changes", "rewrite"),
    [
        ({"tools__order": "reordered"}, Rewrite.CATALOGUE),
        ({"tools__order": "filtered"}, Rewrite.CATALOGUE),
        ({"model_switch_share": 1}, Rewrite.MODEL_SWITCH),
        ({"retrieval__tokens": 2000}, Rewrite.RETRIEVAL),
    ],
)
def test_rewrites_lower_the_ideal_hit_rate(changes, rewrite):
    plain = measure_shape(sessions("demo", 200))
    changed = measure_shape(sessions("demo", 200, **changes))
    assert changed.rewrites[rewrite] > 100
    assert changed.ideal_hit_rate < plain.ideal_hit_rate - 0.04


def test_tool_failures_lengthen_their_turns():
    sample = sessions("smoke", 500, subagents=None, calls_per_turn=2, tool_failures={"turn_share": 0.25})
    lengths = Counter(n for session in sample for n in Counter(step.turn for step in session.steps).values())
    assert lengths.keys() == {2, 8}
    assert lengths[8] == pytest.approx(250, rel=0.15)


def test_a_parent_waits_for_its_subagents_or_runs_beside_them():
    def overlaps(session):
        times = timeline(session)
        child = times["sub1"]
        assert sorted(name for step in session.agents[0].steps for name in step.joins) == ["sub1", "sub2"]
        assert times["sub2"][0].start_s == child[0].start_s
        return any(child[0].start_s <= span.start_s < child[-1].end_s for span in times["main"])

    common = {"subagents__session_share": 1, "calls_per_turn": 6}
    assert not any(map(overlaps, sessions("smoke", 50, **common)))
    assert sum(map(overlaps, sessions("smoke", 50, subagents__background_share=1, **common))) > 30
