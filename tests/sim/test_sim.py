"""The simulated engine, stepped without a clock, and its HTTP face."""

import json
import urllib.error
import urllib.request
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgen.telemetry.prometheus import parse
from loadgen.twin.engine import Engine, Request
from loadgen.twin.settings import SimSettings


def request(text, prompt, output=4, at_s=0.0):
    return Request(prompt, output, [hash((text, block)) for block in range((prompt + output) // 16)], at_s)


def drain(engine, *requests):
    engine.waiting.extend(requests)
    batches, now_s = [], 0.0
    while batch := engine.begin(now_s):
        engine.finish(batch)
        batches.append(batch)
        now_s = batch.end_s
        assert len(batches) < 20_000
    return batches


def test_prefill_is_chunked_around_decoding_calls():
    short, long = request("a", 10, 50), request("b", 1000)
    batches = drain(Engine(SimSettings(step_tokens=256)), short, long)
    assert [list(batch.work.values()) for batch in batches[:5]] == [[10, 246], [1, 255], [1, 255], [1, 244], [1, 1]]
    assert batches[1].decode_s == pytest.approx(drain(Engine(SimSettings()), request("a", 10))[1].decode_s)
    assert batches[1].prefill_s > 0 and batches[4].prefill_s == 0


def test_whole_blocks_are_cached_with_the_reply_and_evicted_from_the_end():
    engine = Engine(SimSettings(kv_tokens=1600))
    drain(engine, request("a", 790, 20))
    drain(engine, again := request("a", 830))
    assert again.cached_tokens == 800
    drain(engine, request("b", 1100))
    drain(engine, later := request("a", 830))
    assert later.cached_tokens == 1600 - 1104


def test_the_newest_call_is_preempted_and_its_recomputation_is_prefill():
    engine, old, new = Engine(SimSettings(kv_tokens=640)), request("a", 300, 200), request("b", 300, 200)
    batches = drain(engine, old, new)
    assert engine.totals["preemptions"] == 1 and old.finished and new.finished
    assert all(old in batch.work for batch in batches[:200])
    assert batches[200].prefill_s > 0 and new in batches[200].work


@given(st.integers(0, 10_000), st.sampled_from(["additive", "roofline"]))
def test_every_call_finishes_and_every_block_comes_back(seed, form):
    rng, engine = Random(seed), Engine(SimSettings(kv_tokens=800, step_tokens=100, cost_form=form))
    requests = [request(rng.randrange(3), rng.randrange(1, 600), rng.randrange(1, 100)) for _ in range(12)]
    batches = drain(engine, *requests)
    assert all(each.finished for each in requests) and engine.cache.free == engine.cache.blocks
    assert engine.totals["prefill_seconds"] + engine.totals["decode_seconds"] == pytest.approx(batches[-1].end_s)


def test_the_presets_follow_their_hardware():
    steps = [drain(Engine(SimSettings(preset=name)), request("a", 16))[1].decode_s for name in ("h100", "rtx4090")]
    assert steps == pytest.approx([16e9 / 3.35e12 / 0.55, 8e9 / 1.008e12 / 0.55], rel=0.02)


def post(url, session, **body):
    data = json.dumps({"model": "sim", "messages": [{"role": "user", "content": "a b"}], "max_tokens": 3} | body)
    call = urllib.request.Request(f"{url}/v1/chat/completions", data.encode(), {"x-litellm-session-id": session})
    with urllib.request.urlopen(call) as response:
        return response.headers, json.load(response)


@pytest.mark.parametrize(("affinity", "replicas_seen"), [(True, 1), (False, 3)])
def test_the_gateway_pins_sessions_only_with_affinity(fleet, affinity, replicas_seen):
    url = fleet(replicas=3, affinity=affinity, cost_scale=0.001)
    answers = [post(url, "one") for _ in range(20)]
    assert len({headers["x-litellm-model-id"] for headers, _ in answers}) == replicas_seen
    engines = parse(urllib.request.urlopen(f"{url}/metrics").read().decode())
    assert sum(engine.values["output_tokens"] for engine in engines) == 60
    assert all(engine.info["simulated"] for engine in engines)


@pytest.mark.parametrize(
    "body",
    [
        {"model": "other"},
        {"max_tokens": 10**6},
        {"messages": [{"role": "tool", "tool_call_id": "a"}]},
        {"messages": [1]},
    ],
)
def test_the_gateway_refuses_what_a_real_one_would(fleet, body):
    with pytest.raises(urllib.error.HTTPError, match=r"40[04]"):
        post(fleet(), "one", **body)
