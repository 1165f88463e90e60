"""`loadgen twin --target`, over HTTP in real time."""

import http.client
import json
import time
from pathlib import Path

import pytest
from support.command import invoke, loadgen

from loadgen.analysis.client import host
from loadgen.experiments.twin import measure
from loadgen.twin.file import load_twin


def test_a_fleet_is_measured_and_its_twin_is_served(fleet, start):
    """The costs depend on this machine's pace, so the slow test checks those."""
    url = fleet(replicas=1, kv_tokens=8192, block_tokens=32, context_window=4096)
    result = loadgen("twin", "--target", url, "--budget", "20s", "--out", "fleet.yaml", "--json")
    assert result.status == 0, result.stderr
    twin = load_twin("fleet.yaml")
    assert (twin.fleet.kv_tokens, twin.fleet.block_tokens, twin.fleet.context_window) == (8192, 32, 4096)
    assert result.json["twin"]["fleet"]["step_s"] == twin.fleet.step_s
    assert (Path(result.json["records"]) / "measure/calls.jsonl").exists()

    served = start("sim", "--twin", "fleet.yaml", "--listen", "127.0.0.1:0")
    assert "1 x fleet" in served.stdout.readline()


@pytest.mark.slow
def test_a_fleet_on_a_host_with_no_cpu_to_spare_is_named(fleet, monkeypatch):
    monkeypatch.setattr(host, "MAX_HOST_CPU_SHARE", 0)
    monkeypatch.setattr(measure, "plan_check", lambda *_: None)
    url = fleet(replicas=1, kv_tokens=8192, block_tokens=32, context_window=4096)
    result = invoke("twin", "--target", url, "--budget", "20s", "--out", "fleet.yaml")
    assert "is on loopback, and this host's CPUs were" in " ".join(result.stdout.split())


def test_other_traffic_is_refused_before_any_load(fleet):
    url = fleet(replicas=1)
    other = http.client.HTTPConnection(url.removeprefix("http://"))
    body = {"model": "sim", "messages": [{"role": "user", "content": "a"}], "max_tokens": 100_000, "ignore_eos": True}
    other.request("POST", "/v1/chat/completions", json.dumps(body | {"stream": True}))
    response = other.getresponse()
    result = loadgen("twin", "--target", url, "--out", "fleet.yaml")
    response.close()
    other.close()
    assert result.status == 3
    assert "other traffic" in result.stderr
    assert not list(Path().iterdir())


def test_replicas_that_responses_do_not_tell_apart_are_refused_before_the_measurement(fleet):
    result = loadgen("twin", "--target", fleet(one_deployment=True, cost_scale=0.01), "--out", "fleet.yaml")
    assert result.status == 2
    assert "Measure one replica directly" in result.stderr
    assert not list(Path().glob("results/*/measure"))


@pytest.mark.slow
def test_the_measured_twin_has_the_true_settings_and_predicts_its_check_within_the_budget(fleet):
    settings = {"step_tokens": 2048, "max_running": 12, "routing": "cache_aware"}
    url = fleet(**settings)
    began = time.monotonic()
    flags = ("--target", url, "--gpu", f"{url}/gpu/metrics", "--budget", "100s", "--out", "fleet.yaml", "--json")
    result = loadgen("twin", *flags, timeout=200).json
    assert time.monotonic() - began < 100
    found = result["twin"]["fleet"]
    true = load_twin("h100").fleet
    assert {key: found[key] for key in settings} == settings
    for key in ("frontend_token_s", "step_s", "token_s", "attention_s", "context_s", "prefill_w"):
        assert found[key] == pytest.approx(getattr(true, key), rel=0.15), key
    assert result["check"]["predicted"]["tpot_p50_s"] == pytest.approx(
        result["check"]["measured"]["tpot_p50_s"], rel=0.15
    )
