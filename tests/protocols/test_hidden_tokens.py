"""Tokens that a tool parser swallows, and usage that cannot be true."""

import time

import pytest
from support.command import TINY, loadgen, run
from support.mock import chunk, count_tokens
from support.streams import decode, ending

SWALLOWED = (
    "smoke",
    "--sessions",
    6,
    "--set",
    "output_tokens=30",
    "--set",
    "subagents=null",
    "--max-idle",
    0,
    "--set",
    "turns=1",
)
ROLE = chunk({"role": "assistant", "content": ""})


def swallowing(*settings, flags=()):
    return run(*SWALLOWED, *flags, *(f"--sim={each}" for each in ("tool_call_share=1", "replicas=1", *settings)))


@pytest.mark.parametrize(
    ("settings", "how"),
    [
        ([], "revealed"),
        (["drops_empty_chunks=true"], "bracketed"),
        (["drops_empty_chunks=true", "tool_call_after=0.3", "stream_interval=4"], "bracketed"),
    ],
    ids=["vllm", "through a gateway", "after some text"],
)
def test_case_30_a_swallowed_reply_has_its_true_times(settings, how):
    result = swallowing(*settings)
    summary = result.summary
    decode_s = summary["agreement"]["decode_s"]["server"]
    assert {call["hidden_tokens"] for call in result.calls} == {how}
    assert sum(call["tpot_s"] * 29 for call in result.calls) == pytest.approx(decode_s, rel=0.15)
    assert summary["ttft_s"]["mean"] < summary["duration_s"]["mean"] / 3
    assert not result.warned("off plan") and summary["cache"]["tokens"]["evicted"] == 0
    assert result.warned("hid tokens") == (how == "bracketed") and "hid tokens" in result.stdout


def parser(hides, honours=(), opens_early=False):
    """A server that swallows the replies for which `hides` holds, unless it is asked for a field that it honours."""

    def answer(call):
        tokens, body = call.body["max_tokens"], call.body
        listed = {"token_ids": [1]} if "return_token_ids" in body.keys() & honours else {}
        listed |= {"logprobs": {"content": [{"token": "a"}]}} if "logprobs" in body.keys() & honours else {}
        opening = chunk({"role": "assistant"}, **({"prompt_token_ids": [1]} if "token_ids" in listed else {}))
        call.begin()
        call.write(opening if opens_early else b": wait\n\n")
        time.sleep(0.03)
        for token in range(tokens):
            event = b"" if hides(call) and not listed else chunk({} if hides(call) else {"content": " a"})
            event = (
                event.replace(b'"index"', str(listed)[1:-1].replace("'", '"').encode() + b', "index"')
                if listed
                else event
            )
            call.write((b"" if token or opens_early else opening) + event + b": step\n\n")
            time.sleep(0.006 * (token < tokens - 1))
        call.end(tokens)

    return answer


def has_tools(call):
    return "tools" in call.body and call.body["max_tokens"] > 1


def test_case_30_nothing_is_asked_for_until_tokens_are_hidden(serve):
    answer = parser(lambda call: getattr(call, "number", 0) >= 3, honours={"return_token_ids"})
    server = serve(answer, answer)
    calls = run(*SWALLOWED, "--target", server.url, "--users", 1, "--sessions", 3).calls
    assert ["return_token_ids" in body for body, *_ in server.load[:6]] == [False] * 4 + [True] * 2
    assert [call["hidden_tokens"] for call in calls[:5]] == [None, None, None, "bracketed", "revealed"]


def test_case_30_logprobs_are_asked_for_where_token_ids_do_not_work(serve):
    answer = parser(has_tools, honours={"logprobs"})
    result = run(*SWALLOWED, "--target", serve(answer, answer).url)
    assert result.summary["traits"]["hidden_tokens"]["asked_for"] == "logprobs"
    assert {call["chunks"] for call in result.calls} == {30}


def test_case_30_where_nothing_shows_the_first_token_there_is_no_figure_and_no_verdict(serve):
    answer = parser(has_tools, opens_early=True)
    result = run(*SWALLOWED, "--target", serve(answer, answer).url, "--slo", "ttft.p50<100ms", "--slo", "tpot.p50<1s")
    assert {(call["ttft_s"], call["tpot_s"]) for call in result.calls} == {(None, None)}
    assert "tool parser" in result.summary["missing"]["ttft_s.p50"] and result.warned("give no TTFT")
    assert result.status == 3 and [rule["met"] for rule in result.summary["slo"]["rules"]] == [None, None]


def timed(*pieces, opens=True, chunk_tokens=1, with_tools=True):
    from loadgen.protocols.timing import StreamTraits, time_tokens

    reply = decode(*pieces)
    times = time_tokens(reply, reply.tokens("completion_tokens"), StreamTraits(opens, chunk_tokens, 0.01), with_tools)
    return times.ttft_s, times.tpot_s, times.hidden


def text(*times_ms, words=1):
    return [(ms, chunk({"content": " said" * words})) for ms in times_ms]


def test_case_30_a_reply_that_is_held_back_and_then_sent_whole():
    held = [*text(2000, words=191), (2000, ending(191))]
    assert timed((100, ROLE), *held) == (0.1, pytest.approx(0.01), "bracketed")
    assert timed((1, ROLE), *held, opens=False) == (None, None, "untimed")
    assert timed(*held, opens=False, with_tools=False) == (2, None, None)


def test_case_30_tokens_hidden_midway_and_a_tool_call_that_is_delivered():
    assert timed((100, ROLE), *text(100, 110, 120, 480, 490, 500), (500, ending(41)))[1:] == (0.01, "bracketed")
    tool = chunk({"tool_calls": [{"index": 0, "function": {"name": "read"}}]})
    assert timed((100, ROLE), (300, tool), (400, tool), (400, ending(31))) == (0.3, pytest.approx(0.01), "bracketed")


def test_large_chunks_and_a_late_finish_are_not_hidden_tokens():
    chunks = [*text(100), *text(180, 260, 340, words=8)]
    assert timed((100, ROLE), *chunks, (900, ending(25)), chunk_tokens=8) == (0.1, pytest.approx(0.01), None)


def misreporting(usage):
    def answer(call):
        tokens = min(12, call.body["max_tokens"])
        call.begin()
        for _ in range(tokens):
            time.sleep(0.002)
            call.write(chunk({"content": " said"}))
        true = {"prompt_tokens": count_tokens(call.body), "completion_tokens": tokens}
        call.write(chunk({}, "length") + chunk(usage=true | usage) + b"data: [DONE]\n\n")
        call.write(b"")

    return answer


@pytest.mark.parametrize(
    ("told", "warning"),
    [(78, "more output tokens"), (0, "fewer output tokens"), (1, "fewer output tokens")],
    ids=["case_42", "case_43", "case_43_placeholder"],
)
def test_an_impossible_output_count_supports_no_figure_or_verdict(serve, told, warning):
    answer = misreporting({"completion_tokens": told})
    flags = ("--set", "output_tokens=12", "--sessions", 12, "--slo", "tpot.p50<1s")
    result = run(*TINY, *flags, "--target", serve(answer, answer).url)
    summary = result.summary
    assert (result.status, summary["tpot_s"]["p50"], summary["throughput"]["output_tokens_per_s"]) == (3, None, None)
    assert result.warned(warning) and not result.warned("honours neither") and summary["ttft_s"]["p50"]
    assert "cannot be true" in summary["missing"]["tpot_s.p50"] and summary["slo"]["goodput"]["call_share"] is None
    assert "cannot tell that its replies were as long" in loadgen("compare", "out", "out").stdout


def test_case_42_more_cached_tokens_than_the_prompt_has(serve):
    server = serve(misreporting({"prompt_tokens_details": {"cached_tokens": 5000}}))
    result = run(*TINY, "--sessions", 2, "--target", server.url)
    assert result.summary["cache"]["hit_rate"] is None and result.warned("more cached tokens")


def test_a_server_that_ignores_max_tokens_is_believed(serve):
    result = run(*TINY, "--sessions", 2, "--target", serve(lambda call: call.answer(40)).url)
    assert [call["output_tokens"] for call in result.calls] == [40, 40]


def test_the_stream_interval_is_learnt_even_if_the_longer_probe_fails(serve):
    def in_fours(call):
        tokens = call.body["max_tokens"]
        if tokens > 50:
            return call.refuse(500, "try again")
        call.begin()
        for words in [1, *[4] * (tokens // 4)]:
            call.write(chunk({"content": " a" * words}))
        return call.end(tokens)

    result = run(*TINY, "--sessions", 1, "--target", serve(on_probe=in_fours).url)
    assert result.description["job"]["traits"]["stream"]["tokens_per_chunk"] > 2


@pytest.mark.parametrize(
    ("usage", "warning"),
    [
        ({"prompt_tokens": 25_000_000, "prompt_tokens_details": {"cached_tokens": 0}}, "far longer than the window"),
        ({"completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 5000}}, "both the prompt and the output"),
    ],
)
def test_an_impossible_prompt_count_is_not_called_a_missing_one(serve, usage, warning):
    result = run(*TINY, "--sessions", 2, "--target", serve(misreporting(usage)).url)
    assert result.warned(warning) and "cannot be true" in result.summary["missing"]["cache.hit_rate"]
