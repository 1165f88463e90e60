"""Each finding, provoked. Those of the cache are in test_causes.py, and those of saturation in test_split.py."""

import pytest
from support.command import run

BRIEF = ("--duration", "5s", "--calibration", "off")


def found(result):
    return {finding["kind"]: finding for finding in result.summary["findings"]}


def test_a_healthy_run_has_none():
    """On one replica, since eight sessions placed at random on two are sometimes truly uneven."""
    summary = run("demo", "--users", 6, "--duration", "12s", "--sim", "replicas=1").summary
    assert summary["calls"]["ok"] > 50 and summary["findings"] == [] and summary["cache"]["tokens"]["evicted"] == 0


def test_long_prefills_stall_the_short_calls_beside_them(tmp_path):
    (tmp_path / "mix.yaml").write_text(
        "mix:\n"
        "  short: {profile: fixed, weight: 30, set: {prompt_tokens: 50, output_tokens: 12}}\n"
        "  long: {profile: fixed, weight: 1, set: {prompt_tokens: 16k, output_tokens: 2}}\n"
    )
    result = run("mix.yaml", "--users", 8, "--sim", "replicas=1", "--duration", "8s", "--calibration", "off")
    assert "--long-prefill-token-threshold" in found(result)["long_prefills"]["advice"]
    assert result.summary["interference"]["classes"]["short"]["slowdown"] > 2


def test_a_gateway_whose_overhead_grows_with_the_catalogue(tmp_path):
    (tmp_path / "mix.yaml").write_text(
        "mix:\n  few: {profile: smoke}\n"
        "  many: {profile: smoke, set: {context_window: 32k, tools: {count: 20, tokens: 9k}}}"
    )
    finding = found(run("mix.yaml", "--users", 12, *BRIEF, "--sim", "gateway_token_s=0.00005"))["gateway"]
    assert "grows with" in finding["title"]
    assert float(finding["evidence"].split()[-2]) == pytest.approx(500, rel=0.15)


@pytest.mark.slow
def test_a_catalogue_that_the_gateway_reorders():
    assert "catalogue" in found(run("demo", *BRIEF, "--set", "tools.order=reordered", "--set", "tools.orders=1000"))


def test_one_replica_that_takes_most_of_the_load(tmp_path):
    (tmp_path / "burst.yaml").write_text(
        "extends: smoke\nturns: 1\ncontext_window: 32k\n"
        "subagents: {session_share: 1, count: 40, burst: 40, calls: 4, task_tokens: 1k}\n"
    )
    result = run("burst.yaml", "--sessions", 1, "--sim", "replicas=3")
    assert "served 100% of calls" in found(result)["imbalance"]["evidence"]


def test_a_throttled_gpu():
    assert "thermal" in found(run("smoke", *BRIEF, "--sim", "throttled=true"))["throttling"]["evidence"]


@pytest.mark.slow
def test_at_most_five_are_given_with_the_costliest_first():
    faults = ["affinity=off", "replicas=3", "kv_tokens=33k", "throttled=true", "gateway_delay=300ms", "cost_scale=0.5"]
    result = run("demo", "--users", 40, "--duration", "10s", "--drain", "1s", *(f"--sim={fault}" for fault in faults))
    lost = [finding["time_lost_s"] or 0 for finding in result.summary["findings"]]
    assert 3 <= len(lost) <= 5 and lost == sorted(lost, reverse=True)
