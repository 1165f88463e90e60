"""Outages, which a closed loop hides from percentiles."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.command import TINY, loadgen, run
from support.virtual import Load, analysed, virtual_run

from loadgen.analysis.latency.stalls import Stall, StallScope, stalled_share
from loadgen.analysis.window import Window

WINDOW = Load(users=16, duration_s=40, output_tokens=40)
ONE_OF_FOUR = {"replicas": 4, "frozen_replicas": [1]}


def met(summary):
    return {rule["slo"]: rule["met"] for rule in summary["slo"]["rules"]}


@pytest.mark.parametrize(
    ("load", "fleet", "scope", "share"),
    [
        (WINDOW, {}, "fleet", 0.8),
        (WINDOW, ONE_OF_FOUR, "replica", 0.2),
        (replace(WINDOW, named=False), ONE_OF_FOUR, "replica", 0.2),
        (replace(WINDOW, named=False), ONE_OF_FOUR | {"metric_names": "sglang"}, "call", 0.2),
        (replace(WINDOW, prompt_tokens=20_000, users=4, drain_s=1), {}, "fleet", 0.8),
    ],
    ids=["the fleet", "one replica", "by its counters", "by its calls alone", "with long prompts"],
)
def test_case_53_a_freeze_that_lasts_misses_the_slo(tmp_path, load, fleet, scope, share):
    summary, _ = analysed(tmp_path, load, slo=["ttft.p95<1s", "errors<10%"], freeze_s=8, **fleet)
    assert met(summary) == {"ttft.p95<1s": False, "errors<10%": False} and summary["ttft_s"]["p95"] is None
    assert summary["stalls"]["share"] == pytest.approx(share, abs=0.05)
    assert summary["slo"]["goodput"]["call_share"] < 1 - share + 0.06
    assert {(stall["scope"], stall["recovered"]) for stall in summary["stalls"]["longest"]} == {(scope, False)}


def test_case_53_a_freeze_that_ends_counts_for_its_length(tmp_path):
    rules = {"ttft.p90<1s": False, "ttft.p50<1s": True, "ttft.p90<9s": True, "errors<1%": True, "tpot.p90<1s": False}
    summary, _ = analysed(tmp_path, WINDOW, slo=rules, freeze_s=8, freeze_for=10)
    assert met(summary) == rules
    # A tenth of the window's calls were due in the first 4 of those 10 seconds.
    assert summary["ttft_s"]["p90"] == summary["slo"]["rules"][0]["value"] == pytest.approx(6, abs=0.6)


@pytest.mark.parametrize(
    ("load", "fleet"),
    [
        (Load(users=1, duration_s=200, long_prompt_every=15), {}),
        (Load(users=3, duration_s=200, long_prompt_every=25), {"step_tokens": 131_072}),
        (Load(users=3, duration_s=200, long_prompt_every=25), {"stream_interval": 20}),
        (Load(users=1, output_tokens=1000, hidden_share=1, duration_s=120), {}),
        (Load(users=40, prompt_tokens=8000, named=False), {"replicas": 2, "kv_tokens": 60_000}),
    ],
    ids=["alone", "in one step", "beside large chunks", "hidden replies", "a standing queue"],
)
def test_a_long_prefill_is_not_a_stall(tmp_path, load, fleet):
    summary, _ = analysed(tmp_path, load, preset="rtx4090", **fleet)
    assert summary["stalls"]["count"] == 0 and summary["calls"]["ok"]


def test_case_53_a_stall_leads_every_report_and_is_a_regression(tmp_path):
    for name, freeze_s in (("sound", None), ("frozen", 8)):
        virtual_run(tmp_path / name, replace(WINDOW, users=8), ["ttft.p95<1s"], freeze_s, freeze_for=20)
    report = loadgen("report", "frozen")
    assert report.status == 1 and report.stdout.splitlines()[1].startswith("STALL")
    assert all(
        "The fleet gave no token for 20" in Path("frozen", name).read_text() for name in ("report.md", "report.html")
    )
    worse, better = loadgen("compare", "sound", "frozen", "--json"), loadgen("compare", "frozen", "sound")
    assert worse.status == 1 and json.loads(worse.stdout)["metrics"]["stall_rate"]["verdict"] == "regression"
    assert better.status == 3 and "the base stalled" in better.stdout


def test_case_53_a_sweep_does_not_say_that_a_frozen_fleet_carries_the_load(serve):
    server = serve(lambda call: call.server.stopping.wait(60) if call.number >= 120 else call.answer())
    flags = ("--levels", 2, "--duration", "4s", "--warmup", 0, "--drain", "100ms", "--slo", "ttft.p95<1s")
    result = loadgen("sweep", *TINY, "--target", server.url, *flags, "--json")
    sweep = json.loads(result.stdout)
    assert (result.status, sweep["capacity"], sweep["limit"]) == (1, {"low": None, "high": 2}, "stall")


def test_case_53_the_simulator_freezes_over_http_too():
    flags = ("--duration", "4s", "--drain", "100ms", "--slo", "ttft.p90<1s")
    result = run(*TINY, *flags, "--sim", "freeze_after=1.5s", "--sim", "cost_scale=0.2")
    assert result.status == 1 and result.summary["stalls"]["longest"][0]["scope"] == "fleet"


def test_a_hung_call_does_not_prolong_a_stall_that_recovered():
    window = Window(0, 100, loaded_s=100)
    fleet = Stall(StallScope.FLEET, "", 20, 30, fleet_share=1, calls=100, recovered=True)
    hung = Stall(StallScope.CALL, "", 10, 110, fleet_share=0.01, calls=1, recovered=False)
    assert stalled_share([fleet, hung], window, longer_than_s=60) == pytest.approx(0.009)
    assert stalled_share([fleet, hung], window) == pytest.approx(0.108)


def test_the_queue_of_an_outage_is_not_blamed_on_capacity(tmp_path):
    summary, _ = analysed(tmp_path, replace(WINDOW, think_s=3), freeze_s=8, freeze_for=15)
    assert summary["split"]["request_time"]["queue_s"] > 50
    assert "queueing" not in [finding["kind"] for finding in summary["findings"]]
