"""Every figure of a run, from its folder alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis import timeline
from loadgen.analysis.cache import causes
from loadgen.analysis.cache import hit_rate as cache
from loadgen.analysis.cache.misses import misses
from loadgen.analysis.cache.traits import with_template_rewrites
from loadgen.analysis.client import validity
from loadgen.analysis.client.workers import worker_warnings
from loadgen.analysis.diagnosis.findings import findings
from loadgen.analysis.fleet import agreement as servers
from loadgen.analysis.fleet.checked_calls import CheckedCalls, check_calls
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.engines import assign_roles, fleet_hits, prefilling
from loadgen.analysis.fleet.readings import read_telemetry, reading_warnings
from loadgen.analysis.fleet.replicas import Replica
from loadgen.analysis.fleet.traits import Traits, learn_traits, trait_figures, trait_warnings
from loadgen.analysis.gpu import cost, energy
from loadgen.analysis.gpu import fleet_split as fleet
from loadgen.analysis.gpu.fleet_split import Fleet
from loadgen.analysis.gpu.roles import GpuRoles, assign_gpu_roles, gpu_role_warnings
from loadgen.analysis.latency import calls as latency
from loadgen.analysis.latency import slo, turns
from loadgen.analysis.latency.stall_search import find_stalls
from loadgen.analysis.latency.stalls import Stall, stall_figures
from loadgen.analysis.stats.figures import Figure, ratio, total
from loadgen.analysis.window import Window, measured_window, throughput
from loadgen.config.slo import parse_slos
from loadgen.store.folder import FORMAT_VERSION
from loadgen.store.records import Unknown, to_json
from loadgen.store.run import Run

_NOT_OUR_PROMPTS = Unknown("we did not build these prompts; `loadgen inspect` on the capture gives their sharing")


@dataclass(frozen=True)
class Analysis:
    summary: dict[str, Any]  # summary.json
    timeline: pd.DataFrame
    turns: pd.DataFrame
    run: Run  # with its calls as they were analysed: checked, and corrected
    gpus: list[ComponentMetrics]  # those that serve
    traits: Traits


@dataclass(frozen=True)
class _Evidence:
    """What is established once, and that every figure then rests on."""

    run: Run
    window: Window
    sampled: list[ComponentMetrics]
    checked: CheckedCalls
    earlier: np.ndarray  # as `causes.earlier_rows`
    mismatch: Figure
    traits: Traits
    gpu_roles: GpuRoles
    stalls: list[Stall]

    def units(self, kind: str) -> list[ComponentMetrics]:
        return [unit for unit in self.sampled if unit.kind == kind]


def _establish(run: Run) -> _Evidence:
    window, sampled = measured_window(run), read_telemetry(run)
    engines = [unit for unit in sampled if unit.kind == "engine"]
    gpus = [unit for unit in sampled if unit.kind == "gpu"]
    assign_roles(engines, len(run.calls))
    checked = check_calls(run, engines)
    run = replace(run, calls=checked.calls)
    earlier = causes.earlier_rows(run.calls)
    traits = learn_traits(run, engines, earlier)
    stalls = find_stalls(run, engines, traits, window)
    if traits.drops_reasoning:
        run = replace(run, calls=with_template_rewrites(run.calls, earlier))
    mismatch = servers.mismatch(checked.agreement, engines)
    gpu_roles = assign_gpu_roles(run, gpus, engines, window, servers.is_foreign(mismatch))
    return _Evidence(run, window, sampled, checked, earlier, mismatch, traits, gpu_roles, stalls)


def _traffic(evidence: _Evidence, calls: pd.DataFrame) -> dict[str, Any]:
    """The figures that each class of a mix has too."""
    run, window, traits = evidence.run, evidence.window, evidence.traits
    unplanned = _NOT_OUR_PROMPTS.each("ideal_hit_rate") if run.job.mirrored else {}
    return {
        "calls": latency.outcomes(calls),
        "retries": latency.retries(calls),
        **latency.latency(calls, window, evidence.stalls),
        "throughput": throughput(run, calls, window, traits.chunk_tokens),
        "cache": cache.cache(calls, traits.uncached_tail_tokens, evidence.checked.no_cached_tokens) | unplanned,
    }


def _gpu_gap(evidence: _Evidence, found: Fleet) -> str | None:
    """Why the serving GPUs' energy may not be that of our calls."""
    run = evidence.run
    answered = {sample["source"] for sample in run.samples if "values" in sample}
    replicas = max(len(found.replicas), len(found.engines))
    if evidence.units("gpu") and not found.gpus:
        return "none of the sampled GPUs holds a model, so --gpu names another host"
    if evidence.gpu_roles.shared:
        return "a GPU is split by MIG, and its power is that of all its slices, not only ours"
    if not found.gpus or (all(replica.gpus for replica in found.replicas) and len(found.replicas) == replicas > 1):
        return None
    if any(each["flag"] == "gpu" and each["name"] not in answered for each in run.description["sources"]):
        return "a GPU source did not answer, so some GPUs are left out"
    places = sum(len(gpu.info.get("mig_slices", [gpu])) for gpu in found.gpus)
    return f"only {len(found.gpus)} GPUs were sampled, for {replicas} replicas" if places < replicas else None


def _energy(evidence: _Evidence, found: Fleet, prices: dict[str, Any], gap: str | None) -> dict[str, Any]:
    run, window = evidence.run, evidence.window
    drawn, work = energy.energy(found.gpus, window), cost.work_done(run, window, evidence.traits.chunk_tokens)
    if gap and not found.gpus:
        drawn |= Unknown(gap).each("joules", "mean_watts", "method")
    joules, gpus, foreign = drawn["joules"], drawn["gpus"], servers.is_foreign(evidence.mismatch)
    if why := "the GPUs served other traffic too" if foreign and gpus else gap:
        joules = gpus = Unknown(why)
    split = fleet.split_figures(run, found, joules, window, foreign)
    above = split["energy"]["above_idle_j"]
    return {
        "split": split,
        "energy": drawn | cost.per_unit(joules, work) | {"above_idle": {"joules": above} | cost.per_unit(above, work)},
        "cost": cost.cost(prices, gpus, joules, window, work),
    }


def _server_hit_rates(engines: list[ComponentMetrics], window: Window) -> dict[str, Figure]:
    hits = fleet_hits(engines, window)
    if isinstance(hits, Unknown):
        return hits.each("server_hit_rate", "gpu_hit_rate", "external_hit_rate")
    none = "the engines took no call in the window"
    return {
        "server_hit_rate": ratio(hits.cached, hits.looked_up, none),
        "gpu_hit_rate": ratio(hits.cached - hits.external, hits.looked_up, none),
        "external_hit_rate": ratio(hits.external, hits.looked_up, none),
    }


def _caches(run: Run, found: Fleet) -> list[Replica]:
    """Which calls shared a cache. A gateway names the decode engine, but the prefill engine's cache counts."""
    prefillers = prefilling(found.engines)
    if len(prefillers) == 1:
        return [Replica(prefillers[0].name, np.flatnonzero(run.calls["phase"] != "probe"))]
    return [] if prefillers else found.replicas


def _misses(evidence: _Evidence, found: Fleet, prefill_s: Figure) -> dict[str, Any]:
    run, traits, earlier = evidence.run, evidence.traits, evidence.earlier
    rates = _server_hit_rates(found.engines, evidence.window)
    our_rate = rates["server_hit_rate"]
    if servers.traffic_warning(evidence.mismatch):
        our_rate = Unknown("/metrics did not count just our calls")
    # Speculation may drop a block even where too few calls show it.
    lost_blocks = int(traits.recomputes_last_block or bool(traits.speculation))
    table = causes.causes(run.calls, _caches(run, found), traits.block_tokens, earlier, lost_blocks)
    found_misses = misses(run.calls, table, earlier, our_rate, prefill_s, evidence.checked.no_cached_tokens)
    if run.job.mirrored:
        found_misses |= {name: _NOT_OUR_PROMPTS.each(*found_misses[name]) for name in ("tokens", "gpu_seconds")}
        found_misses |= {"by_situation": {}, "by_idle": {}}
    return rates | {"block_tokens": traits.block_tokens} | found_misses


def _queue_share(request_time: dict[str, Any]) -> Figure:
    """Of the wait for a first token that passes in the engine, the share that is queueing."""
    queue_s, prefill_s = request_time["engine"]["queue_s"], request_time["engine"]["prefill_s"]
    return ratio(queue_s, total([queue_s, prefill_s], ""), "no call finished in the window")


def _warnings(evidence: _Evidence, figures: dict[str, Any], gap: str | None) -> list[str]:
    run, gpus = evidence.run, evidence.units("gpu")
    return [
        *run.description["warnings"],
        *evidence.checked.warnings,
        *trait_warnings(run, evidence.traits),
        *validity.plan_warnings(run, figures["plan"]),
        *validity.call_warnings(run),
        *worker_warnings(run),
        *cache.cache_warnings(figures["cache"], figures["calls"]["ok"], run.job),
        *servers.traffic_warning(evidence.mismatch),
        *servers.telemetry_warnings(run, evidence.sampled),
        *reading_warnings(run, evidence.sampled),
        *([f"Energy per token and cost are unknown: {gap}."] if gap else []),
        *gpu_role_warnings(gpus, evidence.gpu_roles),
        *energy.gpu_warnings(evidence.gpu_roles.serving, evidence.window),
    ]


def _heading(evidence: _Evidence, figures: dict[str, Any], gap: str | None, stop_reason: str | None) -> dict[str, Any]:
    run, window = evidence.run, evidence.window
    problems = validity.problems(run, figures["client"], stop_reason)
    kinds = [problem.kind for problem in problems]
    return {
        "format_version": FORMAT_VERSION,
        "valid": not problems,
        "invalid_reasons": [problem.message for problem in problems],
        "invalid_kinds": kinds,
        "complete": validity.ProblemKind.INCOMPLETE not in kinds,
        "simulated": run.description["simulated"] or any(unit.info.get("simulated") for unit in evidence.sampled),
        "stalls": stall_figures(evidence.stalls, window),
        "warnings": _warnings(evidence, figures, gap),
        "workload": run.job.workload["name"],
        "models": run.job.dialect.models,
        "load": {"users": run.job.users, "rate": run.job.rate, "affinity": run.job.affinity},
        "window": vars(window) | {"seconds": window.seconds},
        "traits": trait_figures(run, evidence.traits, evidence.sampled, window),
    }


def _telemetry(evidence: _Evidence) -> dict[str, Any]:
    window = evidence.window
    return {
        "engines": [servers.unit_figures(engine, window) for engine in evidence.units("engine")],
        "gateways": [servers.unit_figures(gateway, window) for gateway in evidence.units("gateway")],
        "gpus": [energy.gpu_figures(gpu, servers.unit_figures(gpu, window), window) for gpu in evidence.units("gpu")],
    }


def analyse(run: Run, stop_reason: str | None = None, prices: dict[str, float] | None = None) -> Analysis:
    """`stop_reason` is for a run that could not write down why it stopped. `prices` replace the run's own."""
    evidence = _establish(run)
    run, window, traits = evidence.run, evidence.window, evidence.traits
    calls, settings = run.calls, run.description["settings"]
    engines, gpus = evidence.units("engine"), evidence.gpu_roles.serving
    edges = timeline.bins(run, window)
    found = fleet.survey(run, engines, gpus, window, edges, evidence.mismatch, traits, evidence.stalls)
    gap = _gpu_gap(evidence, found)
    given = {name: settings.get(name) for name in ("gpu_hour_price", "kwh_price")} | (prices or {})
    figures = _traffic(evidence, calls) | _energy(evidence, found, given, gap)
    figures["agreement"] = evidence.checked.agreement | {
        "mean_ttft_s": servers.first_token_agreement(calls, engines),
        "foreign_share": evidence.mismatch,
    }
    figures["cache"] |= _misses(evidence, found, figures["split"]["gpu_time"]["prefill_s"])
    queue_share = _queue_share(figures["split"]["request_time"])
    turn_table = turns.turn_table(calls, queue_share)
    classes = calls.groupby("workload") if "mix" in run.job.workload.get("profile", {}) else ()
    figures |= {
        "turn_time": turns.turn_time(calls, turn_table, queue_share),
        "interference": turns.interference(calls, found.replicas, run.job.fit.scale),
        "classes": {name: _traffic(evidence, part) for name, part in classes},
        "replicas": fleet.replica_figures(run, found, window),
        **_telemetry(evidence),
        "plan": validity.plan(run),
        "client": validity.client(run, window),
        "replay": run.job.workload.get("replay"),
        "slo": slo.judge(calls, parse_slos(settings.get("slo", [])), window, evidence.stalls),
    }
    missing: dict[str, str] = {}
    summary = to_json(_heading(evidence, figures, gap, stop_reason) | figures, missing)
    summary |= to_json({"findings": findings(summary, calls, found, window)}, missing) | {"missing": missing}
    return Analysis(summary, timeline.timeline(run, found, edges, window), turn_table, run, gpus, traits)
