from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.twin import engine_with, request, run_to_end


def test_prefill_is_chunked_around_decoding_calls():
    steps = run_to_end(engine_with(step_tokens=256), request("a", 10, 50), request("b", 1000))
    alone = run_to_end(engine_with(), request("a", 10))
    assert [list(step.chunks.values()) for step in steps[:5]] == [[10, 246], [255], [255], [244], []]
    assert [step.calls for step in steps[:5]] == [0, 1, 1, 1, 2]
    assert steps[1].decode_s == pytest.approx(alone[1].decode_s)
    assert steps[1].prefill_s > 0
    assert steps[4].prefill_s == 0


def test_a_limit_on_long_prefills_lets_a_short_prompt_pass_and_does_not_hold_for_a_call_alone():
    long = request("a", 5000)
    short = request("b", 100, 1)
    steps = run_to_end(engine_with(step_tokens=2048, long_prefill_tokens=512), long, short)
    assert [list(step.chunks.values()) for step in steps[:2]] == [[512, 100], [2048]]
    assert short.first_token_s < long.first_token_s


def test_calls_beyond_the_sequence_limit_wait():
    calls = [request(number, 20, 10) for number in range(3)]
    run_to_end(engine_with(max_running=2), *calls)
    assert calls[2].scheduled_s == calls[0].finished_s


def test_whole_blocks_are_cached_with_the_reply_and_evicted_from_the_end():
    engine = engine_with(kv_tokens=1600)
    follow_up = request("a", 830)
    after_eviction = request("a", 830)
    for call in (request("a", 790, 20), follow_up, request("b", 1100), after_eviction):
        run_to_end(engine, call)
    assert follow_up.cached_tokens == 800
    assert after_eviction.cached_tokens == 1600 - 1104


def test_an_evicted_prefix_is_loaded_from_host_memory_at_its_bandwidth_while_others_decode():
    engine = engine_with(kv_tokens=1600, offload_tokens=10_000, offload_tokens_per_s=1000)
    run_to_end(engine, request("a", 800))
    run_to_end(engine, request("b", 1590))
    again = request("a", 810)
    other = request("c", 20, 20)
    run_to_end(engine, again, other)
    assert again.cached_tokens == 800
    assert engine.totals.external_hits == 800
    assert again.first_token_s == pytest.approx(0.8, abs=0.02)
    assert other.finished_s < 0.2


def test_the_newest_call_is_preempted_and_its_recomputation_is_prefill():
    engine = engine_with(kv_tokens=640)
    old = request("a", 300, 200)
    new = request("b", 300, 200)
    steps = run_to_end(engine, old, new)
    assert engine.totals.preemptions == 1
    assert old.steps == [range(200)]
    assert len(new.steps) == 2
    assert new in steps[200].chunks
    assert steps[200].prefill_s > 0


def test_a_cached_prompt_still_waits_in_the_front_end_for_each_of_its_tokens():
    engine = engine_with(frontend_s=0.01, frontend_token_s=2e-6)
    run_to_end(engine, request("a", 68_000))
    again = request("a", 68_000)
    run_to_end(engine, again)
    assert again.cached_tokens == 67_984
    assert again.scheduled_s == pytest.approx(0.01 + 0.136)


def test_with_async_scheduling_a_new_call_waits_one_step_more():
    def first_step(**settings):
        late = request("b", 10, arrived_s=0.1)
        run_to_end(engine_with(**settings), request("a", 10, 100), late, one_step=False)
        return late.steps[0].start

    assert first_step(async_scheduling=True) == first_step() + 1


def random_requests(seed):
    rng = Random(seed)
    return [
        request(rng.randrange(3), rng.randrange(1, 600), rng.randrange(1, 100), arrived_s=rng.uniform(0, 2))
        for _ in range(12)
    ]


SMALL_ENGINES = st.fixed_dictionaries(
    {"kv_tokens": st.just(800), "step_tokens": st.just(100)},
    optional={
        "long_prefill_tokens": st.just(30),
        "max_running": st.just(3),
        "offload_tokens": st.just(1000),
        "speculation": st.sampled_from(["ngram", "eagle"]),
        "async_scheduling": st.just(True),
        "prefix_caching": st.just(False),
    },
)


@given(st.integers(0, 10_000), SMALL_ENGINES, st.sampled_from(["additive", "roofline"]))
def test_every_call_finishes_and_every_block_comes_back(seed, settings, form):
    engine = engine_with(cost_form=form, **settings)
    requests = random_requests(seed)
    spans = run_to_end(engine, *requests, one_step=False)
    cache = engine.scheduler.memory.gpu
    assert [call.generated for call in requests] == [call.output_tokens for call in requests]
    assert engine.totals.output_tokens == sum(call.output_tokens for call in requests)
    assert cache.free == cache.blocks
    busy_s = sum(span.end_s - span.start_s for span in spans)
    assert engine.totals.gpu_prefill_s + engine.totals.gpu_decode_s == pytest.approx(busy_s)


@given(st.integers(0, 10_000), SMALL_ENGINES)
def test_jumping_over_decode_steps_gives_what_stepping_through_them_does(seed, settings):
    stepped = random_requests(seed)
    jumped = random_requests(seed)
    steps = run_to_end(engine_with(**settings), *stepped)
    spans = run_to_end(engine_with(**settings), *jumped, one_step=False)
    assert sum(span.steps for span in spans) == len(steps) > len(spans)
    assert [call.cached_tokens for call in jumped] == [call.cached_tokens for call in stepped]
    assert [call.finished_s for call in jumped] == pytest.approx([call.finished_s for call in stepped])
