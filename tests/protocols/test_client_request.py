"""Reading a real client's request."""

import pytest

from loadgen.protocols.client_request import read_messages

USER = {"role": "user", "content": "Hello"}


def read(**fields):
    return read_messages({"messages": [USER]} | fields, "messages")


def test_plain_text_is_one_users_message():
    assert read(messages="Hello").messages == [USER]


def test_a_tool_result_in_a_user_message_is_not_from_the_user():
    assert not read(messages=[{"role": "user", "content": [{"type": "tool_result"}]}]).from_user


def test_several_choices_may_pass_the_limit_together():
    assert read(max_tokens=5).max_tokens == 5
    assert read(max_tokens=5, n=2).max_tokens is None


def test_what_a_second_server_could_not_safely_repeat():
    assert read(previous_response_id="r1").needs_stored_state
    assert read(tools=[{"type": "web_search_preview"}]).runs_server_tools
    assert not read(tools=[{"type": "function"}]).runs_server_tools


@pytest.mark.parametrize("messages", [None, [], [1], {"a": 1}])
def test_what_is_no_request_raises(messages):
    with pytest.raises((AttributeError, LookupError, TypeError)):
        read(messages=messages)
