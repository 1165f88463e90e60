"""TTFT and TPOT where a tool parser hides tokens."""

import pytest
from support.mock import chunk
from support.streams import ROLE, decode, ending, text
from support.synthetic import Synthetic

from loadgen.protocols.timing import Hidden, StreamTraits, TokenTimes, time_tokens

TPOT_S = pytest.approx(0.01)


def timed(*pieces, opens=True, chunk_tokens=1, with_tools=True):
    reply = decode(*pieces)
    return time_tokens(reply, reply.output_tokens, StreamTraits(opens, chunk_tokens, 0.01), with_tools)


def test_case_30_a_reply_that_is_swallowed_whole():
    assert timed((100, ROLE), (390, ending(30))) == TokenTimes(0.1, TPOT_S, Hidden.BRACKETED)
    assert timed((1, ROLE), (390, ending(30)), opens=False) == TokenTimes(None, None, Hidden.UNTIMED)


def test_case_30_a_reply_that_is_swallowed_after_some_text():
    pieces = [(100, ROLE), *text(100), *text(140, 180, words=4), (390, ending(30))]
    assert timed(*pieces, chunk_tokens=4) == TokenTimes(0.1, TPOT_S, Hidden.BRACKETED)


def test_case_30_a_swallowed_reply_whose_token_ids_are_sent():
    token_id = chunk({}).replace(b'"index"', b'"token_ids": [1], "index"')
    pieces = [(100 + 10 * token, token_id) for token in range(30)]
    assert timed((100, ROLE), *pieces, (390, ending(30))) == TokenTimes(0.1, TPOT_S, Hidden.REVEALED)


def test_case_30_a_reply_that_is_held_back_and_then_sent_whole():
    held = [*text(2000, words=191), (2000, ending(191))]
    assert timed((100, ROLE), *held) == TokenTimes(0.1, TPOT_S, Hidden.BRACKETED)
    assert timed((1, ROLE), *held, opens=False) == TokenTimes(None, None, Hidden.UNTIMED)
    assert timed(*held, opens=False, with_tools=False) == TokenTimes(2, None)


def test_case_30_tokens_hidden_midway():
    times = timed((100, ROLE), *text(100, 110, 120, 480, 490, 500), (500, ending(41)))
    assert times == TokenTimes(0.1, TPOT_S, Hidden.BRACKETED)


def test_case_30_a_tool_call_that_is_delivered_is_the_first_output():
    tool = chunk({"tool_calls": [{"index": 0, "function": {"name": "read"}}]})
    times = timed((100, ROLE), (300, tool), (400, tool), (400, ending(31)))
    assert times == TokenTimes(0.3, TPOT_S, Hidden.BRACKETED)


def test_a_pause_hides_nothing_where_the_server_lists_token_ids():
    speculated = [*text(100, 110, 120, 480, 490, 500), (500, ending(41))]  # several tokens in each chunk
    opening = chunk({"role": "assistant"}, prompt_token_ids=[1, 2])
    assert timed((100, opening), *speculated) == TokenTimes(0.1, TPOT_S)


def test_large_chunks_and_a_late_finish_are_not_hidden_tokens():
    chunks = [*text(100), *text(180, 260, 340, words=8)]
    assert timed((100, ROLE), *chunks, (900, ending(25)), chunk_tokens=8) == TokenTimes(0.1, TPOT_S)


@pytest.mark.parametrize(("hidden", "warnings"), [(Hidden.REVEALED, 0), (Hidden.BRACKETED, 1)])
def test_case_30_bracketed_replies_count_in_the_figures_with_a_warning(tmp_path, hidden, warnings):
    folder = Synthetic().add_calls(20, hidden_tokens=hidden, chunks=0 if hidden == Hidden.BRACKETED else 21)
    summary = folder.analyse(tmp_path / "run").figures.to_json()
    assert summary["tpot_s"]["p50"] == TPOT_S
    assert sum("hid tokens" in warning for warning in summary["warnings"]) == warnings
