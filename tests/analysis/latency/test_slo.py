"""SLOs, and clients under overload."""

import pytest
from support.command import TINY, loadgen, run
from support.slos import judged

from loadgen.config.slo import parse_slos
from loadgen.errors import BadInput


@pytest.mark.parametrize(
    ("rule", "allowed", "changes"),
    [
        ("ttft.p95<2s", 5, {"ttft_s": 3}),
        ("ttft.p95 < 2s", 5, {"outcome": "server_error", "ttft_s": 0.001}),
        ("TTFT.p95<2s", 5, {"retry_s": 2}),
        ("tpot.p95<20ms", 5, {"outcome": "cancelled"}),
        ("interactivity.p10>50", 10, {"tpot_s": 0.05}),
        ("turn.p90<3s", 10, {"duration_s": 4}),
        ("session.p90<3s", 10, {"last": False}),
        ("errors<3%", 2, {"outcome": "cancelled"}),
        ("hit_rate>0.8", 11, {"cached_tokens": 0}),
        ("chat:ttft.p95<2s", 5, {"ttft_s": 3}),
    ],
)
def test_each_rule_is_met_up_to_its_limit_and_missed_beyond(rule, allowed, changes):
    assert [judged(rule, bad, **changes)["met"] for bad in (allowed, allowed + 1)] == [True, False]


def test_too_few_samples_settle_nothing_and_goodput_counts_what_met_the_limits():
    assert [
        judged(rule, 99, 99, ttft_s=9)["rules"][0]["met"] for rule in ("ttft.p95<2s", "other:ttft.p50<2s", "errors<1%")
    ] == [None] * 3
    found = judged("ttft.p50<2s", 20, ttft_s=9)
    assert (
        found["goodput"]["calls_per_s"],
        found["goodput"]["output_tokens_per_s"],
        found["sessions"]["met_share"],
    ) == (4, 20, 0.8)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("ttft.p95", "does not parse"),
        ("tftt.p95<2s", "Did you mean 'ttft'"),
        ("ttft<2s", "name a percentile"),
        ("tpot.p95<20", "give the unit"),
        ("interactivity.p10<50", "takes '>'"),
        ("errors<5", "like 0.01 or 1%"),
        ("caht:errors<1%", "Did you mean 'chat'"),
    ],
)
def test_a_rule_that_does_not_parse_says_why(rule, message):
    with pytest.raises(BadInput, match=message):
        parse_slos([rule], ["chat"])


def test_exit_statuses(serve):
    flags = (*TINY, "--target", serve().url, "--sessions", 12)
    rules = {"ttft.p50<9s": 0, "ttft.p50<0.001ms": 1, "ttft.p99<9s": 3, "ttft.p50": 2}
    results = {rule: run(*flags, "--slo", rule, out=f"out{status}") for rule, status in rules.items()}
    assert {rule: result.status for rule, result in results.items()} == rules
    assert "MISSED" in results["ttft.p50<0.001ms"].stdout and loadgen("report", "out1").status == 1


def test_ignoring_retry_after_makes_a_storm(fleet):
    flags = (*TINY, "--set", "output_tokens=100", "--set", "client.retries=20", "--set", "client.max_backoff=50ms")
    flags += ("--target", fleet(max_in_flight=2), "--users", 4, "--sessions", 4, "--slo", "errors<50%")
    polite, rude = (run(*flags, "--set", f"client.retry_after={how}", out=how) for how in ("respect", "ignore"))
    assert 1 < polite.summary["retries"]["attempts_per_call"] <= 2 < rude.summary["retries"]["attempts_per_call"]
    assert {call["wait_s"] for call in polite.calls if call["attempt"]} == {1} and "attempts a call" in rude.stdout
    assert (polite.status, polite.summary["turn_s"]["count"], polite.summary["calls"]["ok"]) == (0, 4, 4)


def test_a_client_abandons_a_call_and_tries_again(serve):
    server = serve(lambda e: e.server.stopping.wait(30) if e.number == 0 else e.answer())
    flags = ("--set", "client={abandon_after: 1s, retries: 1, backoff: 10ms}", "--target", server.url, "--sessions", 1)
    first, second = run(*TINY, *flags).calls
    assert (first["outcome"], first["retried"], second["outcome"], second["attempt"]) == ("abandoned", True, "ok", 1)
    assert server.load[0][0] == server.load[1][0] and second["retry_s"] > 1
