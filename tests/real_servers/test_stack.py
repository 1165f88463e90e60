"""Real LiteLLM in front of real engines on a CPU. Install them with runners/stack/install.sh."""

import json

import pytest
from support.command import TINY, loadgen, public_trace, run
from support.stack import free_port, real_servers


@pytest.fixture(scope="module")
def vllm():
    with real_servers() as stack:
        yield stack.gateway("vllm", 1)


def check_agreement(result, *names):
    assert result.status == 0 and result.summary["calls"]["failed"] == 0, result.stdout
    for name in names:
        assert result.summary["agreement"][name]["ours"] == result.summary["agreement"][name]["server"] > 0
    assert not result.warned("off plan")


@pytest.mark.stack
def test_smoke_through_litellm_to_two_llamacpp_replicas(llamacpp):
    stack, flags = llamacpp
    load = ("--sessions", 2, "--users", 2, "--calibration", "off", "--set", "subagents=null")
    result = run("smoke", *flags, "--metrics", stack.url, *load, timeout=400)
    check_agreement(result, "computed_tokens", "output_tokens")
    assert len({(call["session"], call["replica"]) for call in result.calls}) == 2
    assert result.summary["cache"]["hit_rate"] > 0.5 and result.summary["gateways"][0]["requests"] > 0


@pytest.mark.stack
@pytest.mark.parametrize(("flags", "fix"), [(["--api-key", "sk-wrong"], "API key"), (["--model", "smoll"], "'smol'")])
def test_litellm_refusals_name_the_fix(llamacpp, flags, fix):
    result = run("smoke", *llamacpp[1], *flags)
    assert result.status == 2 and fix in result.stderr


@pytest.mark.vllm
@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
@pytest.mark.parametrize("direct", [False, True])
def test_each_api_agrees_with_vllm(vllm, api, direct):
    flags = ["--target", vllm[-1], *vllm[-2:]] if direct else vllm
    result = run("smoke", *flags, "--api", api, "--sessions", 2, "--users", 2, timeout=600)
    assert result.status == 0 and result.summary["calls"]["failed"] == 0, result.stdout + result.stderr
    for name in ("prompt_tokens", "cached_tokens", "output_tokens"):
        assert result.summary["agreement"][name]["ours"] == result.summary["agreement"][name]["server"] > 0
    assert not result.warned("Prompts are off plan") and result.summary["cache"]["hit_rate"] > 0.5


@pytest.mark.vllm
def test_copilot_with_one_user_agrees_with_vllm(vllm):
    changes = ("--set", "subagents=null", "--max-idle", 0)
    result = run("copilot", *vllm, "--users", 1, "--sessions", 3, *changes, timeout=1500)
    check_agreement(result, "prompt_tokens", "cached_tokens", "output_tokens")
    seconds = result.summary["agreement"]["request_s"]
    assert seconds["ours"] == pytest.approx(seconds["server"], rel=0.05)


@pytest.mark.vllm
def test_weka_agrees_with_vllm(vllm):
    result = run(public_trace("weka"), *vllm, "--sessions", 5, "--users", 3, "--max-idle", 0, timeout=1500)
    check_agreement(result, "prompt_tokens", "cached_tokens", "output_tokens")


@pytest.mark.stack
@pytest.mark.slow
def test_a_dead_engine_behind_a_fallback_never_passes(llamacpp, tmp_path):
    stack, _ = llamacpp
    ports = {"dead": free_port(), "smol": stack.replicas[0]}
    models = [
        {"model_name": name, "litellm_params": {"model": "hosted_vllm/smol", "api_base": f"http://127.0.0.1:{port}/v1"}}
        for name, port in ports.items()
    ]
    config = {"model_list": models, "router_settings": {"num_retries": 0, "fallbacks": [{"dead": ["smol"]}]}}
    (tmp_path / "fallback.yaml").write_text(json.dumps(config))
    url = f"http://127.0.0.1:{stack.serve('litellm', tmp_path / 'fallback.yaml')}"
    flags = ("ab", *TINY, "--target", url, "--api-key", stack.key, "--model", "smol", "--b-set", "model=dead")
    refused, hidden = loadgen(*flags), loadgen(*flags, "--gateway-features")
    assert (refused.status, hidden.status) == (2, 2) and "Arm b" in refused.stderr
    assert "a fallback answered" in hidden.stderr and "a fallback answered" not in refused.stderr
