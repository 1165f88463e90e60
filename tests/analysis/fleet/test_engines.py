"""Engines with several cache tiers, and fleets that prefill and decode apart."""

import pytest
from support.command import run
from support.components import sampled_engine
from support.virtual import Load, simulate

from loadgen.analysis.fleet.engines import EngineRole, assign_engine_roles
from loadgen.analysis.fleet.trait_figures import CacheTier
from loadgen.report.run.terminal import show_run

AGENTS = Load(users=6, prompt_tokens=1000, output_tokens=50, calls_per_conversation=10, think_s=1, duration_s=20)


def test_case_32_hits_from_every_tier_count(tmp_path, capsys):
    simulated = simulate(tmp_path, AGENTS, kv_tokens="20k", offload_tokens="2M", report_cached=False)
    summary = simulated.summary
    cache = summary.cache
    assert cache.server_hit_rate == pytest.approx(cache.ideal_hit_rate, abs=0.03)
    assert cache.gpu_hit_rate + cache.external_hit_rate == pytest.approx(cache.server_hit_rate)
    assert cache.external_hit_rate > 0.1
    assert summary.traits.cache_tiers == [CacheTier.GPU, CacheTier.EXTERNAL]
    assert not {finding.kind for finding in summary.findings} & {"unknown_loss", "eviction", "affinity"}
    show_run(simulated.analysis)
    assert "from other tiers" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("transfer_as_cached", [False, True])
def test_case_37_each_prompt_counts_once_over_prefill_and_decode_engines(transfer_as_cached):
    """A whole run, since it is the simulator's gateway that hands a call from one engine to the next."""
    load = ["demo", "--sessions", 6, "--max-idle", "20ms", "--set", "subagents=null"]
    fleet = ["cost_scale=0.03", "replicas=2", "prefill_replicas=1", f"transfer_as_cached={transfer_as_cached}"]
    summary = run(*load, *(f"--sim={setting}" for setting in fleet)).summary
    cache = summary["cache"]
    assert summary["agreement"]["foreign_share"] == 0
    assert [engine["role"] for engine in summary["engines"]] == ["decode", "decode", "prefill"]
    # Over the whole run: a rate in the window would depend on where the samples happened to fall.
    prompts = summary["agreement"]["prompt_tokens"]
    hits = summary["agreement"]["cached_tokens"]
    assert prompts["server"] == prompts["ours"]
    assert hits["server"] / prompts["server"] == pytest.approx(cache["ideal_hit_rate"], abs=0.03)
    if transfer_as_cached:
        assert cache["hit_rate"] is None
    else:
        assert hits["server"] == hits["ours"]
        assert cache["hit_rate"] == pytest.approx(hits["server"] / prompts["server"], abs=0.01)
    assert cache["tokens"]["other_replica"] == 0
    assert summary["energy"]["joules_per_output_token"] > 0
    assert "separate engines" in summary["missing"]["split.gpu_time.prefill_share"]


def roles(*engines):
    assign_engine_roles(list(engines), our_calls=6)
    return [engine.role for engine in engines]


def one_token_calls(**more_readings):
    return sampled_engine(requests=[0, 6], prompt_tokens=[0, 1800], output_tokens=[0, 6], **more_readings)


def test_prefill_engines_are_known_when_every_call_has_one_token():
    prefill = one_token_calls(kv_transfers=[0, 0])
    decode = one_token_calls(kv_transfers=[0, 6])
    assert roles(prefill, decode) == [EngineRole.PREFILL, EngineRole.DECODE]


def test_one_token_calls_alone_do_not_make_a_prefill_engine():
    ordinary = sampled_engine(requests=[0, 6], prompt_tokens=[0, 1800], output_tokens=[0, 600])
    assert roles(one_token_calls(), ordinary) == [EngineRole.BOTH, EngineRole.BOTH]
    assert roles(one_token_calls(), one_token_calls()) == [EngineRole.BOTH, EngineRole.BOTH]
