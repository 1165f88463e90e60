from random import Random

import pytest
from support.twin import request, run_to_end

from loadgen.sim.settings import SimSettings
from loadgen.twin.engine import Engine
from loadgen.twin.router import Router


def engines_and_router(**values):
    settings = SimSettings(**values)
    engines = [Engine(settings) for _ in range(settings.engines)]
    return engines, Router(settings, engines, Random(0))


def router(**settings):
    return engines_and_router(**settings)[1]


def test_least_busy_routing_takes_the_replica_with_the_fewest_calls():
    engines, least_busy = engines_and_router(replicas=3, routing="least-busy")
    for replica in (0, 0, 1, 2, 2):
        engines[replica].submit(request("a", 10))
    assert least_busy.choose_replica(request("b", 10), "one") == 1


def test_cache_aware_routing_follows_the_prefix_until_that_replica_is_much_busier():
    engines, cache_aware = engines_and_router(replicas=2, routing="cache_aware")
    run_to_end(engines[0], request("a", 1000))
    assert cache_aware.choose_replica(request("b", 1000), None) == 1  # it is unused
    run_to_end(engines[1], request("b", 1000))
    engines[0].submit(request("c", 5000))
    assert cache_aware.choose_replica(request("a", 1100), None) == 0
    engines[0].submit(request("d", 50_000))
    assert cache_aware.choose_replica(request("a", 1100), None) == 1


@pytest.mark.parametrize(
    ("affinity", "session", "replicas_seen"), [(True, "one", 1), (True, None, 3), (False, "one", 3)]
)
def test_a_session_stays_on_its_replica_only_with_affinity(affinity, session, replicas_seen):
    choose = router(replicas=3, affinity=affinity).choose_replica
    assert len({choose(request("a", 10), session) for _ in range(20)}) == replicas_seen


def test_calls_queue_for_the_slots_that_count_their_tokens():
    two_slots = router(gateway_delay=0.5, gateway_token_s=0.01, gateway_slots=2)
    assert [two_slots.delay_s(100, now_s=0) for _ in range(5)] == [1.5, 1.5, 2.5, 2.5, 3.5]
    assert two_slots.delay_s(100, now_s=10) == 1.5


def test_prefill_engines_are_shared_out_among_the_replicas():
    separate = router(replicas=3, prefill_replicas=2)
    assert [separate.prefill_replica_for(replica) for replica in range(3)] == [3, 4, 3]
    assert router().prefill_replica_for(0) is None
