"""What the chunks of Chat Completions mean."""

import pytest
from support.mock import chunk
from support.streams import ROLE, decode, ending, outcome_of, text

from loadgen.protocols.outcome import Outcome
from loadgen.protocols.reply import ToolCall


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize("later", [[], text(900)])
def test_reasoning_is_the_first_output(field, later):
    reply = decode((100, chunk({field: "a"})), *later, (950, ending(2)))
    assert outcome_of(reply) == Outcome.OK
    assert reply.output_s[0] == 0.1


def test_interleaved_tool_calls_are_output_and_tokens_come_from_usage():
    def call(index, **function):
        return chunk({"tool_calls": [{"index": index, "function": function}]})

    reply = decode(
        (150, call(0, name="a")), (160, call(1, name="b")), (170, call(0, arguments="{}")), (180, ending(31))
    )
    assert outcome_of(reply) == Outcome.OK
    assert reply.output_s == [0.15, 0.16, 0.17]
    assert reply.tool_calls == {0: ToolCall("a", "{}"), 1: ToolCall("b")}
    assert reply.output_tokens == 31


def test_role_and_usage_chunks_do_not_count_as_output():
    reply = decode((5, ROLE), *text(500, 520, 540), (700, ending(3)))
    assert reply.first_chunk_s == 0.005
    assert reply.output_s[0] == 0.5
    assert reply.tpot_s == pytest.approx(0.02)


@pytest.mark.parametrize("listing", ['"token_ids": [1]', '"logprobs": {"content": [{}]}'])
def test_a_chunk_that_only_lists_its_tokens_is_output_unless_it_is_the_last_and_alone(listing):
    def listed(finish=None):
        return chunk({}, finish).replace(b'"index"', listing.encode() + b', "index"')

    assert decode((10, listed()), (20, listed("length"))).revealed_tokens == 2
    assert decode((20, listed("length"))).revealed_tokens == 0
