"""What a replay does with calls that are too long for the window."""

import pytest
from support.traces import jsonl, saved, spend

from loadgen.traces.excerpt import ExcerptOptions, take_excerpt
from loadgen.traces.source import read_trace


@pytest.mark.parametrize(
    ("action", "prompts"), [("scale", [500, 2000, 2100]), ("cut", [500, 990, 990]), ("skip", [500])]
)
def test_calls_that_are_too_long_are_counted(tmp_path, action, prompts):
    rows = [spend(n, "a", n, 0.5, prompt) for n, prompt in enumerate((500, 2000, 2100))]
    trace = read_trace(saved(tmp_path, jsonl(rows)))
    excerpt = take_excerpt(trace, ExcerptOptions(too_long=action, max_call_tokens=1000))
    (session,) = excerpt.workload.recorded
    assert [step.prompt_tokens for step in session.steps] == prompts
    assert excerpt.too_long_calls == 2
    assert all(step.blocks.shared_tokens <= step.prompt_tokens - 100 for step in session.steps)


def test_cutting_a_call_keeps_its_share_of_new_tokens(tmp_path):
    rows = [
        {"timestamp": n, "input_length": 5120, "output_length": 1, "hash_ids": [1, 2, 3, 4, *[n] * 6]} for n in (5, 6)
    ]
    trace = read_trace(saved(tmp_path, jsonl(rows)))
    _, second = take_excerpt(trace, ExcerptOptions(too_long="cut", max_call_tokens=1001)).workload.recorded
    assert second.steps[0].blocks.shared_tokens <= 0.4 * second.steps[0].prompt_tokens
