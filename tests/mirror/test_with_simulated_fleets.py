"""Agent sessions through a mirror to simulated fleets. test_verdict.py and test_capture.py have the quick tests."""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from urllib.request import urlopen

import pytest
from support.command import lines, loadgen, run
from support.mirror import chat

FLEET = {"replicas": 1, "step_s": 0.03, "token_s": 0.00006}


def converse(number, primary, mirrored, joined):
    """A session whose first calls go straight to the primary. Each reply goes back into its history."""
    rng = Random(number)
    messages = [{"role": "system", "content": f"session{number} " * 600}]
    for call in range(15):
        if call == 2:  # as after a warm-up: the shadow has finished its cold prefills
            joined.wait()
            time.sleep(2)
        time.sleep(rng.random() * 0.8)
        messages.append({"role": "user", "content": "go on " * rng.randint(30, 60)})
        body = chat(tokens=24, model="sim", messages=messages, stream_options={"include_usage": True})
        answer = urlopen(f"{primary if call < 1 else mirrored}/v1/chat/completions", json.dumps(body).encode()).read()
        messages.append({"role": "assistant", "content": "".join(re.findall(r'"content":"([^"]*)"', answer.decode()))})


@pytest.mark.slow
def test_verdicts_of_mirrors_whose_shadows_give_other_replies(fleet, mirror):
    """Three mirrors in a row, each with a shadow of its own, meet one stream of sessions midway."""
    shadows = {"equal": ({}, 1), "slower": ({"cost_scale": 1.4}, 1), "sampled": ({"cost_scale": 1.25}, 0.2)}
    with ThreadPoolExecutor(32) as pool:
        url, *urls = pool.map(
            lambda changes: fleet(**FLEET | changes), [{}, *(changes for changes, _ in shadows.values())]
        )
        primary = url
        proxies = {}
        for (name, (_, sample)), shadow in zip(shadows.items(), urls, strict=True):
            proxies[name] = mirror("--primary", url, "--shadow", shadow, "--sample", sample, "--warmup", 0, out=name)
            url = proxies[name].url
        joined = threading.Barrier(32, timeout=60)
        list(pool.map(lambda number: converse(number, primary, url, joined), range(32)))
        statuses = dict(zip(proxies, pool.map(lambda proxy: proxy.stop(), proxies.values()), strict=True))
    assert statuses == {"equal": 0, "slower": 1, "sampled": 3}, proxies["equal"].stdout
    equal, sampled = (proxies[name].read("comparison.json") for name in ("equal", "sampled"))
    assert equal["mirror"]["allowed"]["reply_tokens"] > 10 * equal["mirror"]["paired_calls"]
    assert equal["simulated"]
    assert "--sample 1 would match" in sampled["obstacles"][0]
    assert sampled["mirror"]["load"]["ratio"] < 0.5
    assert sampled["metrics"]["ttft_p50"]["verdict"] == "inconclusive"


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
@pytest.mark.slow
def test_a_capture_has_the_sharing_of_its_traffic_and_replays_it(fleet, mirror, api):
    quick = {"replicas": 1, "cost_scale": 0.05, "block_tokens": 1}
    proxy = mirror("--primary", fleet(**quick), "--shadow", fleet(**quick))
    sizes = ("--set", "context_window=30k", "--set", "tool_result_tokens=1500", "--set", "system_tokens=1500")
    sent = run("smoke", *sizes, "--target", proxy.url, "--api", api, "--sessions", 4)
    proxy.stop()
    captured = [line for line in lines(proxy.folder / "capture.jsonl") if line["prompt_tokens"] > 0][-len(sent.calls) :]
    (proxy.folder / "load.jsonl").write_text("".join(json.dumps(line) + "\n" for line in captured))
    shape = json.loads(loadgen("inspect", proxy.folder / "load.jsonl", "--json").stdout)
    hit_rate = sent.summary["cache"]["hit_rate"]
    assert shape["sessions"] == 4
    assert shape["prompt_tokens"]["total"] == sum(call["prompt_tokens"] for call in sent.calls)
    assert shape["ideal_hit_rate"] == pytest.approx(hit_rate, abs=0.02)
    assert shape["estimated_calls"] == 0
    assert {call["outcome"] for call in lines(proxy.folder / "shadow/calls.jsonl")} == {"ok"}
    if api == "chat":
        replayed = loadgen("replay", proxy.folder / "load.jsonl", "--target", fleet(**quick), "--json")
        assert json.loads(replayed.stdout)["cache"]["hit_rate"] == pytest.approx(hit_rate, abs=0.02)
        assert "--include-tagged" in loadgen("fit", proxy.folder).stderr
        assert loadgen("fit", proxy.folder, "--include-tagged").status == 0
