"""The figures that a reply gives by itself."""

import pytest
from support.streams import decode, ending, text


def test_tpot_counts_tokens_and_gaps_count_chunks():
    reply = decode(*text(100, 140, 180, 220), (221, ending(13)))
    assert reply.tpot_s == pytest.approx(0.01)
    assert reply.output_s == pytest.approx([0.1, 0.14, 0.18, 0.22])


def test_a_reply_in_one_chunk_has_no_tpot():
    assert decode(*text(100, words=3), (200, ending(3))).tpot_s is None


def test_reasoning_that_was_not_streamed_is_left_out_of_tpot():
    reply = decode(*text(100, 110, 120), (120, ending(53, completion_tokens_details={"reasoning_tokens": 50})))
    assert reply.tpot_s == pytest.approx(0.01)


@pytest.mark.parametrize("count", [-1, "7", True, 1 << 40, None])
def test_what_is_no_count_is_unknown(count):
    assert decode((1, ending(count))).output_tokens is None
