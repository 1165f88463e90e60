from loadgen.analysis.cache.causes import Cause
from loadgen.analysis.cache.misses import gpu_seconds
from loadgen.store.records import Unknown


def test_prefill_time_is_shared_by_the_tokens_that_missed():
    tokens = {Cause.HIT: 900, Cause.NEW: 300, Cause.EVICTED: 100}
    assert gpu_seconds(tokens, prefill_s=8) == {Cause.NEW: 6, Cause.EVICTED: 2}


def test_without_the_hits_no_cause_has_a_cost():
    unknown = Unknown("no cached tokens")
    assert gpu_seconds({Cause.HIT: unknown, Cause.NEW: 300}, prefill_s=8) == {Cause.NEW: unknown}
