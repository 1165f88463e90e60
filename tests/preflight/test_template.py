"""Measuring a chat template, against one that adds 3 tokens to each message."""

import pytest
from support.mock import count_tokens
from support.probing import plain_answer, refusal, scripted_prober, warning_kinds

from loadgen.errors import BadInput
from loadgen.preflight.probe import probe_server
from loadgen.preflight.template import choose_tool_choice, measure_template
from loadgen.protocols.dialect import Dialect
from loadgen.store.warnings import WarningKind
from loadgen.traces.source import load_workload
from loadgen.workload.scaling import Template


@pytest.fixture
def catalogue():
    return load_workload("smoke", {}).session(0, 0).agents[0].steps[0].head.catalogue


def measure(prober, catalogue=None):
    return measure_template(prober, Dialect(["m"]), corpora=set(), grows=True, catalogue=catalogue)


def ignoring_tools(body):
    return plain_answer(body, prompt_tokens=count_tokens(body | {"tools": []}))


def test_what_each_message_adds(catalogue):
    template = measure(scripted_prober(plain_answer), catalogue)
    assert template.tokens_per_word == {"": 1}
    assert template.base_tokens == 7  # two messages, and the one token that the mock adds to any prompt
    assert template.user_tokens == 6
    assert template.parallel_tools


def test_a_template_that_takes_one_tool_result_at_a_time(catalogue):
    def respond(body):
        results = [message for message in body["messages"] if message["role"] == "tool"]
        return refusal(400, "one at a time") if len(results) > 1 else plain_answer(body)

    assert not measure(scripted_prober(respond), catalogue).parallel_tools


def test_a_template_that_ignores_tools_is_warned_of(catalogue):
    prober = scripted_prober(ignoring_tools)
    measure(prober, catalogue)
    assert warning_kinds(prober) == [WarningKind.TEMPLATE_IGNORES_TOOLS]


@pytest.mark.parametrize("prompt_tokens", [None, 7])
def test_usage_that_does_not_follow_the_prompt_corrects_nothing(prompt_tokens):
    prober = scripted_prober(lambda body: plain_answer(body, prompt_tokens=prompt_tokens))
    assert measure(prober) == Template()
    assert warning_kinds(prober) == [WarningKind.TEMPLATE_NOT_MEASURED]


def tool_choice(respond, catalogue):
    prober = scripted_prober(respond)
    return choose_tool_choice(prober, probe_server(prober).dialect, catalogue).tool_choice


def test_tool_choice_none_is_sent_unless_the_server_then_drops_the_tools(catalogue):
    def dropping(body):
        return ignoring_tools(body) if "tool_choice" in body else plain_answer(body)

    assert tool_choice(plain_answer, catalogue) == "none"
    assert tool_choice(dropping, catalogue) is None


def test_a_server_that_refuses_tools_is_told_which_flag_it_needs(catalogue):
    with pytest.raises(BadInput, match="vLLM: --enable-auto-tool-choice"):
        tool_choice(lambda body: refusal(400, "no") if "tools" in body else plain_answer(body), catalogue)
