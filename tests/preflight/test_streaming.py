"""Learning how a server streams, from responses whose times are scripted, and what a run then does."""

import json

import pytest
from support.command import run
from support.probing import plain_answer, refusal, scripted_prober, streamed
from support.streams import ROLE, ending, text

from loadgen.errors import BadInput
from loadgen.preflight.probe import probe_server
from loadgen.preflight.streaming import learn_stream

LISTINGS = {"return_token_ids": {"token_ids": [1]}, "logprobs": {"logprobs": {"content": [{"token": "a"}]}}}


def token_chunks(body, hidden, honours):
    """A chunk for each token. A hidden one has none, unless the request has a field that the server `honours`."""
    listing = {}
    for field in body.keys() & honours:
        listing |= LISTINGS[field]
    if hidden and not listing:
        return [b": step\n\n"] * body["max_tokens"]
    choice = {"delta": {} if hidden else {"content": " a"}} | listing
    event = {"choices": [choice]} | ({"prompt_token_ids": [1]} if "token_ids" in listing else {})
    return [f"data: {json.dumps(event)}\n\n".encode()] * body["max_tokens"]


def engine(hides_tool_calls=False, honours=(), opening_ms=100):
    """Its first token comes at 100 ms, and the others 10 ms apart."""

    def respond(body):
        chunks = token_chunks(body, hides_tool_calls and "tools" in body, honours)
        tokens = [(100 + 10 * place, data) for place, data in enumerate(chunks)]
        return streamed((opening_ms, ROLE), *tokens, (tokens[-1][0], ending(len(tokens))))

    return respond


def learn(respond, **options):
    prober = scripted_prober(respond, **options)
    return learn_stream(prober, probe_server(prober).dialect, with_tools=True)


@pytest.mark.parametrize(("opening_ms", "marks_first_token"), [(100, True), (1, False)])
def test_case_30_an_opening_chunk_marks_the_first_token_only_if_it_comes_with_it(opening_ms, marks_first_token):
    traits = learn(engine(opening_ms=opening_ms))
    assert traits.opens_with_first_token == marks_first_token
    assert traits.token_gap_s == pytest.approx(0.01)
    assert traits.tokens_per_chunk == 1


@pytest.mark.parametrize(
    ("hides", "honours", "reveal_with"),
    [
        (True, {"return_token_ids", "logprobs"}, "token_ids"),
        (True, {"logprobs"}, "logprobs"),
        (True, (), None),
        (False, {"return_token_ids"}, "token_ids"),
        (False, {"logprobs"}, None),
    ],
)
def test_case_30_the_cheapest_field_that_reveals_hidden_tokens_is_chosen(hides, honours, reveal_with):
    traits = learn(engine(hides, honours))
    assert traits.hides_tokens == hides
    assert traits.reveal_with == reveal_with


@pytest.mark.parametrize(("textless_tokens", "hides"), [(1, False), (3, False), (4, True)])
def test_a_few_end_of_text_tokens_are_not_a_hidden_tool_call(textless_tokens, hides):
    def respond(body):
        if "return_token_ids" not in body:
            return plain_answer(body)
        visible = token_chunks(body, hidden=False, honours={"return_token_ids"})[textless_tokens:]
        textless = token_chunks(body, hidden=True, honours={"return_token_ids"})[:textless_tokens]
        return streamed(*enumerate([*visible, *textless, ending(body["max_tokens"])]))

    traits = learn(respond)
    assert traits.hides_tokens == hides
    assert traits.reveal_with == "token_ids"


def test_with_hidden_tokens_off_nothing_is_asked_for():
    traits = learn(engine(True, {"return_token_ids"}), hidden_tokens="off")
    assert traits.hides_tokens
    assert traits.reveal_with is None


def test_a_chosen_field_that_is_refused_is_bad_input():
    with pytest.raises(BadInput, match="--hidden-tokens logprobs"):
        learn(lambda body: refusal(400, "no") if "logprobs" in body else plain_answer(body), hidden_tokens="logprobs")


def test_the_stream_interval_is_learnt_even_if_the_longer_probe_fails():
    def in_fours(body):
        tokens = body["max_tokens"]
        if tokens > 50:
            return refusal(500, "try again")
        return streamed(*text(100), *text(*range(140, 380, 40), words=4), (340, ending(tokens)))

    assert learn(in_fours).tokens_per_chunk == pytest.approx(23 / 6)


# Whole runs

ONE_TURN = ("smoke", "--set", "output_tokens=30", "--set", "subagents=null", "--set", "turns=1", "--max-idle", 0)


def parser(hides, honours=()):
    """Swallows the replies for which `hides` holds. It sends no opening chunk, so nothing rests on timing."""

    def answer(call):
        call.begin()
        for data in token_chunks(call.body, hides(call), honours):
            call.write(data)
        call.end(call.body["max_tokens"])

    return answer


def has_tools(call):
    return "tools" in call.body and call.body["max_tokens"] > 1


def test_case_30_nothing_is_asked_for_until_tokens_are_hidden(serve):
    answer = parser(lambda call: getattr(call, "number", 0) >= 3, honours={"return_token_ids"})
    server = serve(answer, answer)
    calls = run(*ONE_TURN, "--target", server.url, "--users", 1, "--sessions", 3).calls
    assert ["return_token_ids" in body for body, *_ in server.load[:6]] == [False, False, False, False, True, True]
    assert [call["hidden_tokens"] for call in calls[:5]] == [None, None, None, "untimed", "revealed"]


def test_case_30_logprobs_are_asked_for_where_token_ids_do_not_work(serve):
    answer = parser(has_tools, honours={"logprobs"})
    result = run(*ONE_TURN, "--sessions", 2, "--target", serve(answer, answer).url)
    assert result.summary["traits"]["hidden_tokens"]["asked_for"] == "logprobs"
    assert {call["chunks"] for call in result.calls} == {30}


def test_case_30_where_nothing_shows_the_first_token_there_is_no_figure_and_no_verdict(serve):
    answer = parser(has_tools)
    # A call that ends within the limit has met it, so the limit is one that no call ends within.
    slos = ("--slo", "ttft.p50<0.001ms", "--slo", "tpot.p50<1s")
    result = run(*ONE_TURN, "--sessions", 6, "--target", serve(answer, answer).url, *slos)
    assert {(call["ttft_s"], call["tpot_s"]) for call in result.calls} == {(None, None)}
    assert "tool parser" in result.summary["missing"]["ttft_s.p50"]
    assert result.warned("give no TTFT")
    assert "hid tokens" in result.stdout
    assert [rule["met"] for rule in result.summary["slo"]["rules"]] == [None, None]
    assert result.status == 3


def swallowed_by_the_simulator(*settings):
    flags = [f"--sim={setting}" for setting in ("tool_call_share=1", "replicas=1", *settings)]
    return run(*ONE_TURN, "--sessions", 6, *flags)


def test_case_30_swallowed_replies_keep_the_run_on_plan():
    result = swallowed_by_the_simulator("cost_scale=0.05")
    assert {call["hidden_tokens"] for call in result.calls} == {"revealed"}
    assert result.summary["cache"]["tokens"]["evicted"] == 0
    assert not result.warned("off plan")
    assert not result.warned("hid tokens")


@pytest.mark.slow  # it compares real times; tests/protocols/test_timing.py has the same cases with exact ones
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
    result = swallowed_by_the_simulator(*settings)
    summary = result.summary
    decode_s = summary["agreement"]["decode_s"]["server"]
    assert {call["hidden_tokens"] for call in result.calls} == {how}
    assert sum(call["tpot_s"] * 29 for call in result.calls) == pytest.approx(decode_s, rel=0.15)
    assert summary["ttft_s"]["mean"] < summary["duration_s"]["mean"] / 3
    assert summary["cache"]["tokens"]["evicted"] == 0
    assert not result.warned("off plan")
    assert result.warned("hid tokens") == (how == "bracketed")
    assert "hid tokens" in result.stdout
