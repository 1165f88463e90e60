"""Our own figures, verdicts and files must agree with each other."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import loadgen, run
from support.slos import call, judged
from support.virtual import Load, virtual_run

from loadgen.analysis.comparison.intervals import Interval
from loadgen.analysis.comparison.metrics import _points
from loadgen.analysis.latency.calls import latency
from loadgen.analysis.latency.slo import judge
from loadgen.analysis.stats.figures import spread
from loadgen.analysis.window import Window
from loadgen.config.slo import parse_slos
from loadgen.store.run import _table


def test_case_54_the_summary_and_the_slo_share_one_percentile():
    rule = judged("ttft.p90<2s", 10, ttft_s=60)["rules"][0]
    assert rule["met"] and rule["value"] == spread([0.1] * 90 + [60] * 10)["p90"] == 0.1


def test_case_54_a_reply_that_we_cut_off_keeps_its_ttft_and_failures_are_named():
    assert judged("ttft.p90<2s", 20, outcome="cancelled")["rules"][0]["value"] == 0.1
    assert "counting 3 that failed" in judged("ttft.p90<2s", 3, outcome="server_error")["rules"][0]["note"]


@given(st.lists(st.tuples(st.integers(1, 30), st.booleans()), min_size=60, max_size=90), st.integers(1, 30))
def test_case_54_a_figure_and_its_slo_never_disagree(samples, limit):
    window = Window(0, 10, 10)
    rows = [
        call(n, ttft_s=value, tpot_s=value, duration_s=value, ends_turn=finished or n < 50)
        for n, (value, finished) in enumerate(samples)
    ]
    calls = _table(iter(rows))
    rules = {f"ttft.p90<{limit}s": "ttft_s", f"tpot.p50<={limit}s": "tpot_s", f"turn.p50<{limit}s": "turn_s"}
    rules[f"interactivity.p10>{1 / limit}"] = "interactivity"
    figures, slos = latency(calls, window, []), parse_slos(list(rules))
    for slo, verdict in zip(slos, judge(calls, slos, window)["rules"], strict=True):
        figure = figures[rules[slo.text]][f"p{slo.percentile:g}"]
        assert (verdict["value"], verdict["met"]) == (figure, not slo.exceeded_by(figure))


@pytest.mark.parametrize(
    ("rule", "changes", "bad", "met"),
    [
        ("errors<=1%", {"outcome": "server_error"}, 1, True),
        ("errors<=1%", {"outcome": "server_error"}, 2, False),
        ("errors<1%", {"outcome": "server_error"}, 1, False),
        ("errors<=7%", {"outcome": "server_error"}, 7, True),
        ("errors<=0%", {}, 0, True),
        ("hit_rate>=0.9", {}, 0, True),
        ("hit_rate>0.9", {}, 0, False),
        ("ttft.p50<100ms", {}, 0, False),
    ],
)
def test_case_55_a_value_at_the_limit_meets_only_a_rule_that_includes_it(rule, changes, bad, met):
    assert judged(rule, bad, **changes)["met"] == met


def limit_of(*flags):
    brief = ("--levels", 4, "--duration", "2s", "--max-duration", "2s", "--calibration", "off", "--sim", "replicas=1")
    result = loadgen("sweep", *flags, *brief)
    return json.loads(next(Path("results").glob("*/sweep.json")).read_text())["limit"], result.stdout


def test_case_57_prefix_caching_that_is_off_is_not_a_full_cache():
    limit, shown = limit_of("smoke", "--slo", "ttft.p50<1ms", "--sim", "prefix_caching=false")
    assert limit == "prefix_caching_off" and "Prefix caching is off" in shown


def test_case_57_the_name_of_a_class_does_not_change_the_diagnosis(tmp_path):
    short = "{profile: fixed, set: {prompt_tokens: 50, output_tokens: 20}}"
    (tmp_path / "mix.yaml").write_text(f"mix:\n  low_ttft: {short}\n  other: {short}\n")
    assert limit_of("mix.yaml", "--slo", "low_ttft:tpot.p50<1ms")[0] == "decode_bandwidth"


def test_case_59_an_interval_stays_within_what_a_rate_can_do():
    metric = _points(0.52, 0.87, Interval(0.35, -0.6, 1.3), 0.02, higher_is_worse=False)
    assert (metric["difference_low"], metric["difference_high"]) == pytest.approx((-0.52, 0.48))
    assert (metric["low"], metric["high"]) == pytest.approx((0, 1 / 0.52))


def first_half(path):
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[: len(lines) // 2]))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("calls.jsonl", first_half),
        ("calls.jsonl", Path.unlink),
        ("chunks.bin", Path.unlink),
        ("events.jsonl", first_half),
    ],
)
def test_case_63_a_file_that_is_cut_or_missing_is_named(tmp_path, name, damage):
    for folder in ("whole", "damaged"):
        virtual_run(tmp_path / folder, Load(users=4, duration_s=10))
    damage(tmp_path / "damaged" / name)
    report = loadgen("report", "damaged", "--json")
    summary = json.loads(report.stdout)
    assert (report.status, summary["complete"]) == (3, False) and name in summary["invalid_reasons"][0]
    assert "Raise --duration" not in report.stdout and not summary["stalls"]["count"]
    compared = loadgen("compare", "damaged", "whole")
    assert compared.status == 3 and name in compared.stdout


def test_case_63_lost_calls_that_had_no_output_are_noticed(serve):
    server = serve(lambda call: call.refuse(500, "no") if call.number == 2 else call.answer())
    folder = run("fixed", "--set", "output_tokens=2", "--sessions", 3, "--users", 1, "--target", server.url).folder
    lines = (folder / "calls.jsonl").read_text().splitlines(keepends=True)
    (folder / "calls.jsonl").write_text("".join(lines[:-1]))
    assert "calls.jsonl has 2 calls, and the run wrote 3" in loadgen("report", folder).stdout


def test_case_63_samples_that_stop_early_are_not_a_missing_replica(tmp_path):
    virtual_run(tmp_path / "run", Load(users=4, duration_s=20))
    first_half(tmp_path / "run/samples.jsonl")
    shown = loadgen("report", "run").stdout
    assert "samples.jsonl stops" in shown and "fewer tokens" not in shown


@pytest.mark.parametrize("key", ["settings", "server", "sources", "command"])
def test_case_63_a_description_that_lacks_a_part_is_named(tmp_path, key):
    virtual_run(tmp_path / "run", Load(users=1, duration_s=1))
    description = json.loads(Path("run/run.json").read_text())
    del description[key]
    Path("run/run.json").write_text(json.dumps(description))
    result = loadgen("report", "run")
    assert result.status == 2 and "run.json is damaged" in result.stderr and key in result.stderr
