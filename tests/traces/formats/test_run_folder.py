"""A run folder as a trace."""

import pytest
from support.command import run
from support.traces import figures


def test_a_run_folder_reads_back_as_the_sessions_that_it_sent():
    fleet = ("--sim=replicas=1", "--sim=block_tokens=1", "--sim=cost_scale=0.02")
    result = run("smoke", "--sessions", 6, "--users", 1, "--max-idle", 0, *fleet)
    prompt_tokens = sum(call["prompt_tokens"] for call in result.calls)
    reply_tokens = sum(call["shared_reply_tokens"] for call in result.calls)
    hit_rate_without_replies = result.summary["cache"]["ideal_hit_rate"] - reply_tokens / prompt_tokens
    shown = figures(result.folder)
    assert shown["sessions"] == 6
    assert shown["calls"] == len(result.calls)
    assert shown["prompt_tokens"]["total"] == prompt_tokens
    assert shown["ideal_hit_rate"] == pytest.approx(hit_rate_without_replies, abs=0.01)
