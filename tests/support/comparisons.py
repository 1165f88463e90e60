"""Synthetic runs to compare. Two that are built alike are identical, so any verdict between them is known."""

from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import read_arm
from loadgen.analysis.comparison.verdict import compare_arms
from support.synthetic import Synthetic

CALLS = 400  # with no failure among these, the failure rate is shown to be under 1%


def arm(ttft_s=0.1, users=8, job=None, **changes):
    """Its TTFTs spread evenly from `ttft_s` to 10% above that. `changes` are made to each call."""
    run = Synthetic(users=users, job=job)
    return run.add_calls(CALLS, ttft_s=lambda number: ttft_s * (1 + number % 11 / 100), **changes)


def compared(base, new, **tolerance):
    """Writes the two runs to `base` and `new` in the working directory."""
    return compare_arms(read_arm(base.write("base")), read_arm(new.write("new")), Tolerance(**tolerance))


def tool_checks(count=12, **changes):
    """As run.json stores them."""
    return [{"valid": True, "outcome": "ok", "finish_reason": "tool_calls", "output_tokens": 20} | changes] * count
