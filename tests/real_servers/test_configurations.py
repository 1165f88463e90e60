"""`copilot` on real vLLM, configured as production fleets are, directly and through LiteLLM: `pytest -m vllm -s`."""

import json

import pytest
from support.command import run
from support.stack import SCRIPTS, real_servers

pytestmark = pytest.mark.vllm

# The small model never calls a tool by itself, so a grammar makes each reply open one.
TOOL_CALL = json.dumps({"regex": "<tool_call>\n<function=read>\n<parameter=path>\n[a-z ]{2000}"})
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
OFFLOAD = {
    "kv_connector": "OffloadingConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {
        "spec_name": "CopyingSpec",
        "spec_module_path": "cpu_offload",
        "cpu_bytes_to_use": 4e9,
    },
}
EIGHT_CALLS = ["turns=2", "calls_per_turn=4", "intensity=1", "subagents=null", "tool_failures.turn_share=0"]
ENGINE_FLAGS = {
    "tool parser": ["--tool-call-parser", "qwen3_coder"],
    "stream interval": ["--stream-interval", 8],
    "speculation": ["--speculative-config", json.dumps(NGRAM)],
    "offload": ["--kv-transfer-config", json.dumps(OFFLOAD), "--kv-cache-memory-bytes", 380_000_000],
}


@pytest.fixture(scope="module", params=ENGINE_FLAGS)
def fleet(request):
    with real_servers() as stack:
        stack.environment["PYTHONPATH"] = str(SCRIPTS)
        port = stack.serve("vllm", *ENGINE_FLAGS[request.param])
        gateway = stack.serve("litellm", "on", port)
        direct = ["--target", f"http://127.0.0.1:{port}"]
        through = ["--target", f"http://127.0.0.1:{gateway}", "--api-key", stack.key, "--metrics", direct[1]]
        yield request.param, {"direct": direct, "litellm": through}


@pytest.mark.parametrize("route", ["direct", "litellm"])
def test_totals_and_ttft_agree_with_vllm(fleet, route):
    configuration, routes = fleet
    flags = ["--sessions", 3, "--users", 3, "--max-idle", 0]
    flags += [word for change in EIGHT_CALLS for word in ("--set", change)]
    flags += ["--extra-body", f"structured_outputs={TOOL_CALL}"] if configuration == "tool parser" else []
    result = run("copilot", *routes[route], *flags, timeout=1500)
    summary = result.summary
    agreement, traits = summary["agreement"], summary["traits"]
    print(configuration, route, summary["calls"]["ok"], agreement, traits, summary["cache"], summary["warnings"])
    assert result.status == 0 and summary["calls"]["failed"] == 0 and summary["stalls"]["count"] == 0
    for name in ("prompt_tokens", "cached_tokens", "output_tokens"):
        assert agreement[name]["ours"] == agreement[name]["server"] > 0
    ttft_s = agreement["mean_ttft_s"]
    assert ttft_s["ours"] == pytest.approx(ttft_s["server"] + (ttft_s["gateway"] or 0), rel=0.1)
    assert not result.warned("off plan")
    hidden = traits["hidden_tokens"]["calls"]
    found = {
        "tool parser": hidden["revealed" if route == "direct" else "bracketed"] > 0.9 * summary["calls"]["ok"],
        "stream interval": traits["stream_interval"] == 8,
        "speculation": bool(traits["speculation"] and traits["speculation"]["acceptance_rate"]),
        "offload": (summary["cache"]["external_hit_rate"] or 0) > 0.05,
    }
    assert [name for name, seen in found.items() if seen] == [configuration]
