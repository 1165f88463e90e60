import pytest
from support.mirror import chat, request_of


@pytest.mark.parametrize(
    ("fields", "headers"),
    [
        ({}, {"x-claude-code-session-id": "abc", "x-litellm-trace-id": "fresh"}),
        ({}, {"x-litellm-trace-id": "abc"}),
        ({"litellm_session_id": "abc"}, {}),
        ({"metadata": {"session_id": "abc"}}, {}),
        ({"metadata": {"user_id": "user_1_account_2_session_abc"}}, {}),
        ({"metadata": {"user_id": '{"device_id":"1","session_id":"abc"}'}}, {}),
    ],
)
def test_sessions_are_known_as_litellm_knows_them(fields, headers):
    plainly_named = request_of(chat(), **{"x-litellm-session-id": "abc"})
    assert request_of(chat("other", **fields), **headers).session_digest == plainly_named.session_digest


def test_with_no_id_a_session_is_its_opening_wherever_the_cache_mark_is():
    def request(block, *later_messages):
        return request_of({"messages": [{"role": "user", "content": [{"type": "text"} | block]}, *later_messages]})

    mark = {"cache_control": {"type": "ephemeral"}}
    first = request({"text": "a"} | mark)
    later = request({"text": "a"}, {"role": "assistant", "content": "b"})
    assert later.session_digest == first.session_digest
    assert later.prompt.startswith(first.prompt)
    assert request({"text": "c"} | mark).session_digest != first.session_digest
