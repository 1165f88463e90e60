"""Whether one SLO was met."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.slos import judged
from support.synthetic import call, table

from loadgen.analysis.latency.calls import latency
from loadgen.analysis.latency.slo_rules import judge_rule
from loadgen.analysis.stats.spread import spread
from loadgen.analysis.window import Window
from loadgen.config.slo import parse_slos
from loadgen.config.slo_metrics import METRICS
from loadgen.config.slo_metrics.kinds import CallMetric, CallPart


def result(rule, bad=0, calls=100, **changes):
    return judged(rule, bad, calls, **changes).rules[0]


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
    assert result(rule, allowed, **changes).met is True
    assert result(rule, allowed + 1, **changes).met is False


def test_a_new_metric_needs_only_to_be_declared(monkeypatch):
    metric = CallMetric("duration", CallPart.WHOLE, seconds=lambda calls: calls["duration_s"])
    monkeypatch.setitem(METRICS, "duration", metric)
    assert result("duration.p90<3s", 10, duration_s=4).met is True
    assert result("duration.p90<3s", 11, duration_s=4).value == 4
    assert judged("duration.p90<3s", 11, duration_s=4).goodput.call_share == 0.89


@pytest.mark.parametrize("rule", ["ttft.p95<2s", "other:ttft.p50<2s", "errors<1%"])
def test_too_few_samples_decide_nothing(rule):
    assert result(rule, bad=99, calls=99, ttft_s=9).met is None


def test_a_miss_can_be_certain_before_there_are_enough_samples():
    assert not result("ttft.p95<2s", bad=5, calls=20, ttft_s=9).missed
    assert result("ttft.p95<2s", bad=6, calls=20, ttft_s=9).missed


@pytest.mark.parametrize(("duration_s", "met"), [(1, True), (9, None)])
def test_an_untimed_first_token_came_no_later_than_the_end_of_its_call(duration_s, met):
    assert result("ttft.p90<2s", 20, ttft_s=None, hidden_tokens="untimed", duration_s=duration_s).met is met


def test_case_54_the_summary_and_the_slo_share_one_percentile():
    rule = result("ttft.p90<2s", 10, ttft_s=60)
    assert rule.met is True
    assert rule.value == spread([0.1] * 90 + [60] * 10).p90 == 0.1


def test_case_54_a_reply_that_we_cut_off_keeps_its_ttft_and_failures_are_named():
    assert result("ttft.p90<2s", 20, outcome="cancelled").value == 0.1
    assert "counting 3 that failed" in result("ttft.p90<2s", 3, outcome="server_error").note


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 30), st.booleans()), min_size=60, max_size=90), st.integers(1, 30))
def test_case_54_a_figure_and_its_slo_never_disagree(samples, limit):
    window = Window(0, 10, 10)
    calls = table(
        call(number, ttft_s=value, tpot_s=value, duration_s=value, ends_turn=finished or number < 50)
        for number, (value, finished) in enumerate(samples)
    )
    figures = latency(calls, window, [])
    figure_of_rule = {
        f"ttft.p90<{limit}s": figures.ttft_s.p90,
        f"tpot.p50<={limit}s": figures.tpot_s.p50,
        f"turn.p50<{limit}s": figures.turn_s.p50,
        f"interactivity.p10>{1 / limit}": figures.interactivity.p10,
    }
    for slo in parse_slos(list(figure_of_rule)):
        rule = judge_rule(calls, slo, window, [])
        assert rule.value == figure_of_rule[slo.text]
        assert rule.met == (not slo.exceeded_by(rule.value))


@pytest.mark.parametrize(
    ("rule", "failed", "met"),
    [
        ("errors<=1%", 1, True),
        ("errors<=1%", 2, False),
        ("errors<1%", 1, False),
        ("errors<=7%", 7, True),
        ("errors<=0%", 0, True),
        ("hit_rate>=0.9", 0, True),
        ("hit_rate>0.9", 0, False),
        ("ttft.p50<100ms", 0, False),
    ],
)
def test_case_55_a_value_at_the_limit_meets_only_a_rule_that_includes_it(rule, failed, met):
    assert result(rule, failed, outcome="server_error").met is met
