"""Usage that cannot be true, and what a summary makes of it."""

import json

import pytest
from support.command import TINY, loadgen, run
from support.streams import decode, ending, text
from support.synthetic import Synthetic

from loadgen.protocols.apis import APIS
from loadgen.protocols.measurement import SentRequest, measure_response
from loadgen.protocols.usage import UsageFault

TOO_MANY_CACHED = {"prompt_tokens_details": {"cached_tokens": 5000}}


def measured(chunks=12, max_tokens=12, api="chat", **usage):
    """A reply of one word a chunk, with a prompt of 100 tokens, whose usage may say otherwise."""
    reply = decode(*text(*range(100, 100 + chunks)), (200, ending(chunks, **{"prompt_tokens": 100} | usage)))
    return measure_response(reply, {}, "x", SentRequest(APIS[api], max_tokens))


def summary_with(tmp_path, **usage):
    measurement = measured(**usage)
    names = ("prompt_tokens", "cached_tokens", "output_tokens", "usage_fault", "tpot_s")
    counts = {name: getattr(measurement, name) for name in names}
    folder = Synthetic(slo=["tpot.p50<1s"])
    folder.add_calls(20, chunks=12, planned_prompt_tokens=100, planned_output_tokens=12, **counts)
    return folder.analyse(tmp_path / "run").figures.to_json()


def warned(summary, words):
    return words in json.dumps(summary["warnings"])


@pytest.mark.parametrize(
    ("usage", "fault"),
    [
        ({"completion_tokens": 78}, UsageFault.OUTPUT_ABOVE_LIMIT),
        ({"completion_tokens": 0}, UsageFault.OUTPUT_BELOW_STREAMED),
        ({"prompt_tokens": 0}, UsageFault.NO_PROMPT),
        (TOO_MANY_CACHED, UsageFault.CACHED_ABOVE_PROMPT),
        (TOO_MANY_CACHED | {"completion_tokens": 0}, UsageFault.SEVERAL),
        ({"completion_tokens": 14}, None),
        ({"completion_tokens": 78, "completion_tokens_details": {"reasoning_tokens": 66}}, None),
    ],
)
def test_each_fault(usage, fault):
    assert measured(**usage).usage_fault == fault


def test_a_server_that_ignores_max_tokens_is_believed():
    assert measured(chunks=40, max_tokens=4).output_tokens == 40


def test_a_gateway_may_raise_a_small_limit_in_the_responses_api():
    assert measured(chunks=1, max_tokens=1, completion_tokens=16, api="responses").output_tokens == 16
    assert measured(chunks=1, max_tokens=1, completion_tokens=16, api="chat").output_tokens is None


@pytest.mark.parametrize(
    ("tokens", "warning"),
    [(78, "more output tokens"), (0, "fewer output tokens"), (1, "fewer output tokens")],
    ids=["case_42", "case_43", "case_43_placeholder"],
)
def test_an_impossible_output_count_supports_no_figure(tmp_path, tokens, warning):
    summary = summary_with(tmp_path, completion_tokens=tokens)
    assert warned(summary, warning)
    assert summary["ttft_s"]["p50"]
    assert summary["tpot_s"]["p50"] is None
    assert "cannot be true" in summary["missing"]["tpot_s.p50"]
    assert summary["throughput"]["output_tokens_per_s"] is None
    assert summary["slo"]["goodput"]["call_share"] is None


@pytest.mark.parametrize(
    ("usage", "warning"),
    [
        (TOO_MANY_CACHED, "more cached tokens"),
        ({"prompt_tokens": 25_000_000, "prompt_tokens_details": {"cached_tokens": 0}}, "far longer than the window"),
        (TOO_MANY_CACHED | {"completion_tokens": 0}, "both the prompt and the output"),
    ],
)
def test_case_42_an_impossible_prompt_count_is_not_called_a_missing_one(tmp_path, usage, warning):
    summary = summary_with(tmp_path, **usage)
    assert warned(summary, warning)
    assert summary["cache"]["hit_rate"] is None
    assert "cannot be true" in summary["missing"]["cache.hit_rate"]


def test_case_43_a_run_with_an_impossible_output_count_gives_no_verdict(serve):
    def answer(call):
        call.begin()
        for _, data in text(*range(min(12, call.body["max_tokens"]))):
            call.write(data)
        call.end(tokens=0)

    flags = ("--set", "output_tokens=12", "--sessions", 12, "--slo", "tpot.p50<1s")
    result = run(*TINY, *flags, "--target", serve(answer, answer).url)
    assert result.status == 3
    assert result.warned("fewer output tokens")
    assert not result.warned("honours neither")
    assert "cannot tell that its replies were as long" in loadgen("compare", "out", "out").stdout
