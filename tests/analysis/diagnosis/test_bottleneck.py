"""What ran out where an SLO was missed."""

from dataclasses import replace

import pytest
from support.synthetic import Synthetic, failure

from loadgen.analysis.diagnosis.bottleneck import Resource, find_bottleneck

SLOW_FIRST_TOKEN = "ttft.p50<1ms"


def sessions(rule=SLOW_FIRST_TOKEN, **second_call):
    return Synthetic(duration_s=20, slo=[rule]).add_sessions(20, **second_call)


def bottleneck(run, prefill_share=None, **engine):
    analysis = run.add_engine(**run.counters(), **engine).analyse("run")
    diagnosis = analysis.diagnosis
    if prefill_share is not None:
        diagnosis = replace(diagnosis, gpu=replace(diagnosis.gpu, prefill_share=prefill_share))
    return find_bottleneck(diagnosis, analysis.figures.slo.rules)


def test_case_53_a_frozen_fleet_is_not_out_of_anything():
    run = Synthetic(duration_s=20, slo=["ttft.p95<1s"]).add_calls(100, start_s=lambda n: n / 20)
    run.add_call(start_s=5, **failure("cancelled", duration_s=16))
    assert bottleneck(run).resource == Resource.STALL


def test_case_57_prefix_caching_that_is_off_is_not_a_full_cache():
    off = {"settings": {"enable_prefix_caching": "False"}}
    assert bottleneck(sessions(cached_tokens=0), info=off).resource == Resource.PREFIX_CACHING_OFF


def test_case_57_the_name_of_a_class_does_not_change_the_diagnosis():
    run = sessions("low_ttft:tpot.p50<1ms", workload="low_ttft")
    assert bottleneck(run, prefill_share=0.1).resource == Resource.DECODE_BANDWIDTH


def test_eviction_comes_before_the_prefill_that_it_causes():
    limit = bottleneck(sessions(cached_tokens=0), prefill_share=0.9)
    assert limit.resource == Resource.KV_CACHE
    assert limit.evidence == "40% of the prefill was of prefixes that were evicted"


@pytest.mark.parametrize("engine", [{"kv_usage": 0.95, "waiting": 2}, {"preemptions": lambda at_s: at_s + 1}])
def test_running_calls_can_fill_the_kv_memory(engine):
    assert bottleneck(sessions(), **engine).resource == Resource.KV_CACHE


@pytest.mark.parametrize(("running", "is_limit"), [(4, True), (lambda at_s: at_s % 4, False)])
def test_a_queue_behind_a_batch_that_never_grows_is_the_sequence_limit(running, is_limit):
    seconds = dict.fromkeys(("queue_s", "prefill_s", "decode_s"), lambda at_s: 3 * (at_s + 1))
    limit = bottleneck(sessions(), running=running, waiting=3, kv_usage=0.2, **seconds)
    assert (limit.resource == Resource.BATCH_LIMIT) == is_limit


def test_a_slow_gateway():
    limit = bottleneck(sessions(gateway_s=0.08))
    assert limit.resource == Resource.GATEWAY
    assert limit.evidence == "the gateway took 80% of the wait for a first token"


@pytest.mark.parametrize(("waiting", "resource"), [(0, Resource.GATEWAY), (5, None)])
def test_refusals_are_the_gateways_only_if_the_engines_had_no_queue(waiting, resource):
    run = sessions("errors<5%").add_calls(10, **failure("rate_limited"))
    assert bottleneck(run, waiting=waiting).resource == resource


@pytest.mark.parametrize(("rule", "prefill_share"), [(SLOW_FIRST_TOKEN, 0.1), ("tpot.p50<1ms", 0.6)])
def test_prefill_is_the_limit_where_it_takes_most_time_or_only_first_tokens_were_late(rule, prefill_share):
    assert bottleneck(sessions(rule), prefill_share).resource == Resource.PREFILL
