"""Anthropic Messages and OpenAI Responses: the stream cases, the simulator, and the makers' own clients."""

import json

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import run
from support.streams import decode, judged


def event(kind, named=True, **rest):
    return (f"event: {kind}\n" * named + f"data: {json.dumps({'type': kind, **rest}, ensure_ascii=False)}\n\n").encode()


class Messages:
    opening = event("message_start", message={"usage": {"input_tokens": 9, "output_tokens": 1}})
    opening += event("content_block_start", index=0, content_block={"type": "text", "text": ""}) + event("ping")
    error = event("error", error={"type": "overloaded_error", "message": "no room"})

    def text(words):
        return event("content_block_delta", index=0, delta={"type": "text_delta", "text": words})

    def reasoning(words):
        return event("content_block_delta", index=0, delta={"type": "thinking_delta", "thinking": words})

    def tool(index, name):
        return event("content_block_start", index=index, content_block={"type": "tool_use", "name": name})

    def arguments(index, text):
        return event("content_block_delta", index=index, delta={"type": "input_json_delta", "partial_json": text})

    def ending(tokens):
        usage = {
            "input_tokens": 2,
            "cache_read_input_tokens": 4,
            "cache_creation_input_tokens": 3,
            "output_tokens": tokens,
        }
        return event("message_delta", delta={"stop_reason": "max_tokens"}, usage=usage) + event("message_stop")


class Responses:
    opening = event("response.created", response={}) + event("response.output_item.added", item={"type": "message"})
    error = event("response.failed", response={"error": {"code": "overloaded_error", "message": "no room"}})

    def text(words):
        return event("response.output_text.delta", named=False, delta=words)

    def reasoning(words):
        return event("response.reasoning_text.delta", delta=words)

    def tool(index, name):
        return event("response.output_item.added", output_index=index, item={"type": "function_call", "name": name})

    def arguments(index, text):
        return event("response.function_call_arguments.delta", output_index=index, delta=text)

    def ending(tokens):
        usage = {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": tokens}
        return event("response.output_text.done", text="all again") + event(
            "response.incomplete", response={"usage": usage}
        )


both = pytest.mark.parametrize("api", [Messages, Responses])


@both
def test_times_and_counts(api):
    reply = decode((5, api.opening), *((ms, api.text("a")) for ms in (100, 140, 180, 220)), (700, api.ending(13)))
    assert (judged(reply)[0], reply.finish_reason, reply.output_s[0], reply.tpot_s) == (
        "ok",
        "length",
        0.1,
        pytest.approx(0.01),
    )
    assert (reply.tokens("prompt_tokens"), reply.tokens("prompt_tokens_details", "cached_tokens")) == (9, 4)
    assert decode((5, api.opening), (100, api.reasoning("a")), (900, api.text("b") + api.ending(2))).output_s[0] == 0.1
    assert decode((100, api.opening + api.text("a") + api.text("b") + api.ending(2))).tpot_s is None
    calls = decode((150, api.tool(0, "a")), (160, api.tool(1, "b") + api.arguments(0, "{}")), (170, api.ending(31)))
    assert (judged(calls)[0], calls.output_s[0], calls.tool_calls) == ("ok", 0.15, {0: ("a", "{}"), 1: ("b", "")})


@both
def test_failures(api):
    begun = (5, api.opening + api.text("a"))
    assert judged(decode(begun, (9, api.error))) == ("overloaded", "no room")
    assert judged(decode(begun))[0] == "truncated"
    assert judged(decode(begun, (7, api.text("b")[:-4] + b"\n\n"), (9, api.ending(2))))[0] == "bad_response"


@both
@pytest.mark.parametrize("ends", [b"\n", b"\r\n", b"\r"])
def test_every_cut_gives_the_same_reply(api, ends):
    data = (b": hi\n" + api.opening + api.text("é✓") + api.text("b") + api.ending(2)).replace(b"\n", ends)
    replies = [decode((1, data[:cut]), (2, data[cut:])) for cut in range(len(data))]
    assert {(reply.text, reply.tokens("completion_tokens"), judged(reply)[0]) for reply in replies} == {
        ("é✓b", 2, "ok")
    }


@both
@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1), min_size=1))
def test_any_text_comes_through(api, texts):
    assert decode((1, api.opening), *((2, api.text(text)) for text in texts), (3, api.ending(2))).parts == texts


KINDS = ["message_start", "message_delta", "content_block_start", "content_block_delta", "response.completed"]
KINDS += ["response.output_text.delta"]
KEYS = st.sampled_from(["delta", "text", "usage", "message", "response", "content_block", "input_tokens", "type"])
JUNK = st.recursive(
    st.none() | st.integers(-5, 5) | st.text(max_size=3),
    lambda inner: st.dictionaries(KEYS, inner) | st.lists(inner),
    max_leaves=6,
)


@given(
    st.lists(st.tuples(st.sampled_from(KINDS), st.dictionaries(KEYS.filter(lambda k: k != "type"), JUNK)), min_size=1)
)
def test_nonsense_never_crashes_or_passes_for_an_answer(events):
    reply = decode(*((1, event(kind, **rest)) for kind, rest in events))
    assert judged(reply)[0] != "ok" or reply.output_s or reply.tokens("completion_tokens")


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_sessions_run_on_the_simulator_and_agree_with_its_counters(api):
    changes = ("--set", "parallel_tool_share=0.5", "--sim", "cost_scale=0.2", "--sim", "broken_share=0")
    result = run("smoke", "--api", api, "--sessions", 6, *changes)
    assert (result.status, result.summary["calls"]["failed"], result.warned("off plan")) == (0, 0, 0)
    for name in ("prompt_tokens", "cached_tokens", "output_tokens"):
        assert result.summary["agreement"][name]["ours"] == result.summary["agreement"][name]["server"] > 0
    assert result.summary["cache"]["tokens"]["evicted"] == 0 and result.summary["cache"]["hit_rate"] > 0.7


ASKED = [{"role": "user", "content": "Read the file."}]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


def test_the_official_clients_parse_the_simulator_through_a_mirror(fleet, mirror):
    url, broken = (
        mirror("--primary", fleet(cost_scale=0.01, reasoning_share=0.25)).url,
        fleet(cost_scale=0.01, broken_share=1),
    )
    strict = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
    client, claude = openai.OpenAI(base_url=url + "/v1", **strict), anthropic.Anthropic(base_url=url, **strict)
    with client.chat.completions.stream(model="sim", messages=ASKED, stream_options={"include_usage": True}) as stream:
        assert stream.get_final_completion().usage.completion_tokens == 48
    for tools, kinds in (
        ([], ["reasoning", "message"]),
        ([{"type": "function", "name": "read", "parameters": SCHEMA}], ["function_call"]),
    ):
        with client.responses.stream(model="sim", input=ASKED, tools=tools) as stream:
            answers = [stream.get_final_response(), client.responses.create(model="sim", input=ASKED, tools=tools)]
        assert [[item.type for item in answer.output] for answer in answers] == [kinds] * 2
    for tools, kinds in (([], ["thinking", "text"]), ([{"name": "read", "input_schema": SCHEMA}], ["tool_use"])):
        asked = {"model": "sim", "messages": ASKED, "max_tokens": 99, "tools": tools}
        with claude.messages.stream(**asked) as stream:
            answers = [stream.get_final_message(), claude.messages.create(**asked)]
        assert [[block.type for block in answer.content] for answer in answers] == [kinds] * 2
    assert "path" in answers[0].content[0].input and answers[1].usage.cache_read_input_tokens > 0
    with pytest.raises(anthropic.APIStatusError, match="mid-stream"):
        list(claude.with_options(base_url=broken).messages.create(**asked, stream=True))
