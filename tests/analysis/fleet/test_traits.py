"""How an engine is configured, as its calls and its /metrics show."""

import pytest
from support.command import run
from support.virtual import Load, simulate

from loadgen.analysis.cache.causes import Cause
from loadgen.analysis.fleet.trait_figures import CacheTier
from loadgen.store.warnings import WarningKind

AGENTS = Load(users=6, prompt_tokens=1500, output_tokens=50, calls_per_conversation=10, think_s=1, duration_s=15)


@pytest.mark.parametrize("block", [64, 1056])
def test_case_33_the_block_that_eagle_computes_again_is_not_evicted(tmp_path, block):
    simulated = simulate(tmp_path, AGENTS, speculation="eagle", block_tokens=block, acceptance=0.5, draft_tokens=1)
    summary = simulated.summary
    assert summary.traits.recomputes_last_block
    assert summary.cache.tokens[Cause.EVICTED] == 0
    assert summary.cache.tokens[Cause.UNCACHEABLE] > 0.7 * block * summary.calls.ok
    assert summary.traits.speculation.acceptance_rate == pytest.approx(0.5, abs=0.03)
    assert [warning.kind for warning in summary.warnings] == [WarningKind.SPECULATION]


def test_case_38_a_template_that_drops_reasoning_is_not_eviction():
    """A whole run, since the template works on real text."""
    load = ["demo", "--users", 4, "--sessions", 8, "--max-idle", "20ms", "--set", "subagents=null"]
    summary = run(*load, "--sim=cost_scale=0.03", "--sim=replicas=1", "--sim=drops_reasoning=true").summary
    cache = summary["cache"]
    assert summary["traits"]["drops_reasoning"]
    assert cache["tokens"]["evicted"] == 0
    assert "eviction" not in {finding["kind"] for finding in summary["findings"]}
    assert cache["tokens"]["rewritten"] > 10_000
    assert cache["rewritten_by"]["template"] == cache["tokens"]["rewritten"]


def test_eviction_is_not_taken_for_a_trait(tmp_path):
    summary = simulate(tmp_path, AGENTS, kv_tokens="40k").summary
    assert summary.cache.tokens[Cause.EVICTED] > 10_000
    assert not summary.traits.drops_reasoning
    assert not summary.traits.recomputes_last_block
    assert summary.traits.cache_tiers == [CacheTier.GPU]


def test_case_40_sglang_has_no_preemptions_until_it_counts_one_and_its_flag_is_named(tmp_path):
    summary = simulate(tmp_path, Load(users=2, duration_s=3), metric_names="sglang", report_cached=False).summary
    assert summary.engines[0].increase("preemptions") == 0
    assert "--enable-cache-report" in summary.cache.hit_rate.reason
    assert "vLLM" not in summary.cache.hit_rate.reason
