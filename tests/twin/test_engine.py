from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.twin import request, run_to_end

from loadgen.twin.engine import Engine
from loadgen.twin.settings import SimSettings


def test_prefill_is_chunked_around_decoding_calls():
    batches = run_to_end(Engine(SimSettings(step_tokens=256)), request("a", 10, 50), request("b", 1000))
    alone = run_to_end(Engine(SimSettings()), request("a", 10))
    assert [list(batch.work.values()) for batch in batches[:5]] == [[10, 246], [1, 255], [1, 255], [1, 244], [1, 1]]
    assert batches[1].decode_s == pytest.approx(alone[1].decode_s)
    assert batches[1].prefill_s > 0
    assert batches[4].prefill_s == 0


def test_whole_blocks_are_cached_with_the_reply_and_evicted_from_the_end():
    engine = Engine(SimSettings(kv_tokens=1600))
    follow_up = request("a", 830)
    after_eviction = request("a", 830)
    for call in (request("a", 790, 20), follow_up, request("b", 1100), after_eviction):
        run_to_end(engine, call)
    assert follow_up.cached_tokens == 800
    assert after_eviction.cached_tokens == 1600 - 1104


def test_the_newest_call_is_preempted_and_its_recomputation_is_prefill():
    engine = Engine(SimSettings(kv_tokens=640))
    old = request("a", 300, 200)
    new = request("b", 300, 200)
    batches = run_to_end(engine, old, new)
    assert engine.totals.preemptions == 1
    assert old.finished
    assert new.finished
    assert all(old in batch.work for batch in batches[:200])
    assert new in batches[200].work
    assert batches[200].prefill_s > 0


@given(st.integers(0, 10_000), st.sampled_from(["additive", "roofline"]))
def test_every_call_finishes_and_every_block_comes_back(seed, form):
    rng = Random(seed)
    engine = Engine(SimSettings(kv_tokens=800, step_tokens=100, cost_form=form))
    requests = [request(rng.randrange(3), rng.randrange(1, 600), rng.randrange(1, 100)) for _ in range(12)]
    batches = run_to_end(engine, *requests)
    assert all(call.finished for call in requests)
    assert engine.cache.free == engine.cache.blocks
    assert engine.totals.gpu_prefill_s + engine.totals.gpu_decode_s == pytest.approx(batches[-1].end_s)
