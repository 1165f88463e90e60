"""Each finding, provoked."""

import pkgutil

import pytest
from support.synthetic import Synthetic
from support.virtual import Load, simulate

from loadgen.analysis.diagnosis import findings

THERMAL_SLOWDOWN = 0x20
MISSED = {"cached_tokens": 0}


def only_finding(run):
    (finding,) = run.analyse("run").figures.findings
    return finding


def test_every_finding_is_listed():
    assert {module.name for module in pkgutil.iter_modules(findings.__path__)} == set(findings.KINDS)


def test_a_healthy_run_has_none():
    run = Synthetic(duration_s=20).add_sessions(20)
    assert run.add_engine(**run.counters()).add_gpu().analyse("run").figures.findings == []


def test_a_healthy_simulated_fleet_has_none(tmp_path):
    summary = simulate(tmp_path, Load(users=6, duration_s=30)).summary
    assert summary.calls.ok > 50
    assert summary.findings == []


@pytest.mark.parametrize(
    ("second_call", "caching", "kind"),
    [
        (MISSED, "True", "eviction"),
        (MISSED, "False", "caching_off"),
        (MISSED | {"replica": "b"}, "True", "affinity"),
        (MISSED | {"rewrite": "catalogue", "shared_tokens": 0, "new_tokens": 512}, "True", "catalogue"),
        (MISSED | {"rewrite": "template", "shared_tokens": 0, "new_tokens": 512}, "True", "template"),
    ],
)
def test_each_loss_of_the_cache(second_call, caching, kind):
    run = Synthetic(duration_s=20).add_sessions(20, **second_call)
    run.add_engine(info={"settings": {"enable_prefix_caching": caching}}, **run.counters())
    finding = only_finding(run)
    assert finding.kind == kind
    assert finding.evidence.startswith("40.0% of prompt tokens, or 40% of all prefill")
    assert finding.time_lost_s == pytest.approx(0.4 * 40 * 0.1)


def test_long_prefills_stall_the_short_calls_beside_them(tmp_path):
    summary = simulate(tmp_path, Load(users=8, prompt_tokens=50, output_tokens=100, long_prompt_every=30)).summary
    advice = {finding.kind: finding.advice for finding in summary.findings}
    assert "--long-prefill-token-threshold" in advice["long_prefills"]


def test_preemptions():
    run = Synthetic(duration_s=10).add_calls(20)
    finding = only_finding(run.add_engine(**run.counters(), preemptions=lambda at_s: at_s + 1))
    assert finding.evidence == "The engines ran out of KV memory 10 times in 20 calls."


def test_a_queue():
    run = Synthetic(duration_s=10).add_calls(20)
    phases = dict.fromkeys(["queue_s", "prefill_s", "decode_s"], lambda at_s: 0.2 * (at_s + 1))
    finding = only_finding(run.add_engine(**run.counters(), **phases))
    assert finding.kind == "queueing"
    assert finding.time_lost_share == pytest.approx(1 / 3)


def test_the_queue_of_an_outage_is_not_blamed_on_capacity(tmp_path):
    load = Load(users=16, duration_s=40, output_tokens=40, think_s=3)
    summary = simulate(tmp_path, load, freeze_s=8, freeze_for=15).summary
    assert summary.split.request_time.queue_s > 50
    assert "queueing" not in [finding.kind for finding in summary.findings]


def test_a_gateway_whose_overhead_grows_with_the_catalogue():
    run = Synthetic(duration_s=10)
    for tokens in (1000, 9000):
        run.add_calls(10, prefix_tokens=tokens, prompt_tokens=10_000, gateway_s=tokens * 50e-6, ttft_s=0.5)
    finding = run.analyse("run").figures.findings[0]
    assert finding.title == "The gateway's overhead grows with the catalogue"
    assert finding.evidence.endswith("Each 10,000 tokens of the catalogue add 500 ms.")


def test_one_replica_that_takes_most_of_the_load():
    run = Synthetic(duration_s=10).add_calls(36, replica="a", tpot_s=0.05).add_calls(4, replica="b")
    finding = only_finding(run)
    assert finding.evidence == "a served 90% of calls, where an even share is 50%."
    assert finding.time_lost_s == pytest.approx(36 * 20 * 0.04)


def test_one_replica_that_takes_all_of_it():
    run = Synthetic(duration_s=10).add_calls(40, replica="a", tpot_s=0.05)
    finding = only_finding(run.add_engine("0", **run.counters("a")).add_engine("1", **run.counters("b")))
    assert finding.evidence == "a served 100% of calls, where an even share is 50%."
    assert finding.time_lost_s is None


def test_a_throttled_gpu():
    run = Synthetic(duration_s=10).add_calls(20)
    run.add_gpu(throttle_reasons=THERMAL_SLOWDOWN, sm_clock_mhz=lambda at_s: 2000 if at_s < 0 else 1500)
    finding = only_finding(run)
    assert finding.evidence == "1 of 1 GPUs reported thermal slowdown, in up to 100% of samples."
    assert finding.time_lost_share == pytest.approx(0.25)


def test_at_most_five_are_given_with_the_costliest_first():
    run = Synthetic(duration_s=20).add_sessions(20, **MISSED, gateway_s=0.2, ttft_s=1)
    run.add_sessions(10, **MISSED, rewrite="catalogue", shared_tokens=0, new_tokens=512, ttft_s=1)
    faults = dict.fromkeys(["preemptions", "queue_s", "prefill_s", "decode_s"], lambda at_s: at_s + 1)
    run.add_engine(**run.counters(), **faults).add_gpu(throttle_reasons=THERMAL_SLOWDOWN)
    lost_s = [finding.time_lost_s or 0 for finding in run.analyse("run").figures.findings]
    assert len(lost_s) == findings.MAX_FINDINGS
    assert lost_s == sorted(lost_s, reverse=True)
