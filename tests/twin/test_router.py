from random import Random

import pytest

from loadgen.twin.router import Router
from loadgen.twin.settings import SimSettings


def router(**settings):
    return Router(SimSettings(**settings), Random(0))


@pytest.mark.parametrize(
    ("affinity", "session", "replicas_seen"), [(True, "one", 1), (True, None, 3), (False, "one", 3)]
)
def test_a_session_stays_on_its_replica_only_with_affinity(affinity, session, replicas_seen):
    choose = router(replicas=3, affinity=affinity).choose_replica
    assert len({choose(session) for _ in range(20)}) == replicas_seen


def test_calls_queue_for_the_slots_that_count_their_tokens():
    two_slots = router(gateway_delay=0.5, gateway_token_s=0.01, gateway_slots=2)
    assert [two_slots.delay_s(100, now_s=0) for _ in range(5)] == [1.5, 1.5, 2.5, 2.5, 3.5]
    assert two_slots.delay_s(100, now_s=10) == 1.5


def test_prefill_engines_are_shared_out_among_the_replicas():
    separate = router(replicas=3, prefill_replicas=2)
    assert [separate.prefill_replica_for(replica) for replica in range(3)] == [3, 4, 3]
    assert router().prefill_replica_for(0) is None
