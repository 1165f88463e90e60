"""OpenAI's and Anthropic's own clients, against the simulator through a mirror."""

import anthropic
import openai
import pytest

MESSAGES = [{"role": "user", "content": "Read the file."}]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
STRICT = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}


def check_responses(client, tools, item_types):
    request = {"model": "sim", "input": MESSAGES, "tools": tools}
    with client.responses.stream(**request) as stream:
        streamed = stream.get_final_response()
    whole = client.responses.create(**request)
    assert [item.type for item in streamed.output] == item_types
    assert [item.type for item in whole.output] == item_types


def check_messages(client, tools, block_types):
    request = {"model": "sim", "messages": MESSAGES, "max_tokens": 99, "tools": tools}
    with client.messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    whole = client.messages.create(**request)
    assert [block.type for block in streamed.content] == block_types
    assert [block.type for block in whole.content] == block_types
    if tools:
        assert "path" in streamed.content[0].input
        assert whole.usage.cache_read_input_tokens > 0


def test_the_official_clients_parse_the_simulator_through_a_mirror(fleet, mirror):
    url = mirror("--primary", fleet(cost_scale=0.01, reasoning_share=0.25)).url

    client = openai.OpenAI(base_url=url + "/v1", **STRICT)
    usage_too = {"include_usage": True}
    with client.chat.completions.stream(model="sim", messages=MESSAGES, stream_options=usage_too) as stream:
        assert stream.get_final_completion().usage.completion_tokens == 48
    check_responses(client, [], ["reasoning", "message"])
    check_responses(client, [{"type": "function", "name": "read", "parameters": SCHEMA}], ["function_call"])

    claude = anthropic.Anthropic(base_url=url, **STRICT)
    check_messages(claude, [], ["thinking", "text"])
    check_messages(claude, [{"name": "read", "input_schema": SCHEMA}], ["tool_use"])


def test_anthropics_client_raises_the_simulators_error_event(fleet):
    claude = anthropic.Anthropic(base_url=fleet(cost_scale=0.01, broken_share=1), **STRICT)
    with pytest.raises(anthropic.APIStatusError, match="mid-stream"):
        list(claude.messages.create(model="sim", messages=MESSAGES, max_tokens=99, stream=True))
