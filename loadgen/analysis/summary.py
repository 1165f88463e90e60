"""Every figure of a run, from its folder alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis import cache, causes, cost, energy, fleet, latency, servers, slo, timeline, turns, validity
from loadgen.analysis.counters import Unit, units
from loadgen.analysis.figures import Figure, Unknown, ratio, settle, total
from loadgen.analysis.findings import findings
from loadgen.analysis.fleet import Fleet
from loadgen.analysis.misses import misses
from loadgen.analysis.window import Window, measured_window, throughput
from loadgen.slo import parse_slos
from loadgen.store.folder import FORMAT_VERSION
from loadgen.store.run import Run

_NOT_OUR_PROMPTS = Unknown("we did not build these prompts; `loadgen inspect` on the capture gives their sharing")


@dataclass(frozen=True)
class Analysis:
    summary: dict[str, Any]  # summary.json
    timeline: pd.DataFrame
    turns: pd.DataFrame


def _traffic(run: Run, calls: pd.DataFrame, window: Window, block: int) -> dict[str, Any]:
    """The figures that each class of a mix has too."""
    unplanned = _NOT_OUR_PROMPTS.each("ideal_hit_rate") if run.job.mirrored else {}
    return {
        "calls": latency.outcomes(calls),
        "retries": latency.retries(calls),
        **latency.latency(calls, window),
        "throughput": throughput(run, calls, window),
        "cache": cache.cache(calls, block) | unplanned,
    }


def _gpu_gap(run: Run, found: Fleet) -> str | None:
    """Why the sampled GPUs may not be all that served our calls."""
    answered = {sample["source"] for sample in run.samples if "values" in sample}
    replicas = max(len(found.replicas), len(found.engines))
    if not found.gpus or (all(replica.gpus for replica in found.replicas) and len(found.replicas) == replicas > 1):
        return None
    if any(each["flag"] == "gpu" and each["name"] not in answered for each in run.description["sources"]):
        return "a GPU source did not answer, so some GPUs are left out"
    return f"only {len(found.gpus)} GPUs were sampled, for {replicas} replicas" if len(found.gpus) < replicas else None


def _energy(
    run: Run, found: Fleet, window: Window, prices: dict[str, Any], mismatch: Figure, gap: str | None
) -> dict[str, Any]:
    drawn, work = energy.energy(found.gpus, window), cost.work_done(run, window)
    joules, gpus, foreign = drawn["joules"], drawn["gpus"], servers.is_foreign(mismatch)
    if why := "the GPUs served other traffic too" if foreign and gpus else gap:
        joules = gpus = Unknown(why)
    split = fleet.split_figures(run, found, joules, window, foreign)
    above = split["energy"]["above_idle_j"]
    return {
        "split": split,
        "energy": drawn | cost.per_unit(joules, work) | {"above_idle": {"joules": above} | cost.per_unit(above, work)},
        "cost": cost.cost(prices, gpus, joules, window, work),
    }


def _misses(run: Run, found: Fleet, window: Window, figures: dict[str, Any], block: int) -> dict[str, Any]:
    hits, queries = (servers.fleet_increase(found.engines, name, window) for name in ("cache_hits", "cache_queries"))
    ours = rate = ratio(hits, queries, "the engines took no call in the window")
    if servers.traffic_warning(figures["agreement"]["foreign_share"]):
        ours = Unknown("/metrics did not count just our calls")
    earlier, prefill_s = causes.earlier_rows(run.calls), figures["split"]["gpu_time"]["prefill_s"]
    table = causes.causes(run.calls, found.replicas, block, earlier)
    found_misses = misses(run.calls, table, earlier, ours, prefill_s)
    if run.job.mirrored:
        found_misses |= {name: _NOT_OUR_PROMPTS.each(*found_misses[name]) for name in ("tokens", "gpu_seconds")}
        found_misses |= {"by_situation": {}, "by_idle": {}}
    return {"server_hit_rate": rate, "block_tokens": block} | found_misses


def _queue_share(request_time: dict[str, Any]) -> Figure:
    """Of the wait for a first token that passes in the engine, the share that is queueing."""
    queue_s, prefill_s = request_time["engine"]["queue_s"], request_time["engine"]["prefill_s"]
    return ratio(queue_s, total([queue_s, prefill_s], ""), "no call finished in the window")


def _heading(
    run: Run, figures: dict[str, Any], sampled: list[Unit], gap: str | None, window: Window, stop_reason: str | None
) -> dict[str, Any]:
    reasons = validity.invalid_reasons(run, figures["client"], stop_reason)
    return {
        "format_version": FORMAT_VERSION,
        "valid": not reasons,
        "invalid_reasons": reasons,
        "complete": not any(reason.startswith("The run is incomplete") for reason in reasons),
        "simulated": run.description["simulated"] or any(unit.info.get("simulated") for unit in sampled),
        "warnings": [
            *run.description["warnings"],
            *validity.plan_warnings(run, figures["plan"]),
            *validity.call_warnings(run),
            *cache.cache_warnings(figures["cache"], figures["calls"]["ok"], run.job),
            *servers.traffic_warning(figures["agreement"]["foreign_share"]),
            *servers.telemetry_warnings(run, sampled),
            *([f"Energy covers only part of the fleet: {gap}."] if gap else []),
            *energy.gpu_warnings([unit for unit in sampled if unit.kind == "gpu"], window),
        ],
        "workload": run.job.workload["name"],
        "models": run.job.dialect.models,
        "load": {"users": run.job.users, "rate": run.job.rate, "affinity": run.job.affinity},
        "window": vars(window) | {"seconds": window.seconds},
    }


def analyse(run: Run, stop_reason: str | None = None, prices: dict[str, float] | None = None) -> Analysis:
    """`stop_reason` is for a run that could not write down why it stopped. `prices` replace the run's own."""
    window, sampled, calls = measured_window(run), units(run.samples), run.calls
    engines = [unit for unit in sampled if unit.kind == "engine"]
    if run.job.dialect.api == "messages" and (calls["cached_tokens"] > 0).any():  # LiteLLM leaves out a count of 0
        calls = calls.assign(cached_tokens=calls["cached_tokens"].fillna(calls["prompt_tokens"] * 0))
        run = replace(run, calls=calls)
    agreed = servers.agreement(servers.sent(calls[servers.COUNTED]), engines)
    if doubted := cache.contradicted(agreed):
        calls = calls.assign(cached_tokens=np.nan)
        run = replace(
            run, calls=calls, description=run.description | {"warnings": [*run.description["warnings"], doubted]}
        )
    mismatch, edges, block = servers.mismatch(agreed), timeline.bins(run, window), causes.block_tokens(calls, engines)
    found = fleet.survey(run, sampled, window, edges, mismatch)
    gap = _gpu_gap(run, found)
    given = {name: run.description["settings"].get(name) for name in ("gpu_hour_price", "kwh_price")} | (prices or {})
    figures = _traffic(run, calls, window, block) | _energy(run, found, window, given, mismatch, gap)
    figures["agreement"] = agreed | {"foreign_share": mismatch}
    figures["cache"] |= _misses(run, found, window, figures, block)
    queue_share = _queue_share(figures["split"]["request_time"])
    turn_table, mixed = turns.turn_table(calls, queue_share), "mix" in run.job.workload.get("profile", {})
    figures |= {
        "turn_time": turns.turn_time(calls, turn_table, queue_share),
        "interference": turns.interference(calls, found.replicas, run.job.fit.scale),
        "classes": {name: _traffic(run, part, window, block) for name, part in calls.groupby("workload")}
        if mixed
        else {},
        "replicas": fleet.replica_figures(run, found, window),
        **{
            f"{kind}s": [servers.unit_figures(u, window) for u in sampled if u.kind == kind]
            for kind in ("engine", "gateway", "gpu")
        },
        "plan": validity.plan(run),
        "client": validity.client(run, window),
        "replay": run.job.workload.get("replay"),
        "slo": slo.judge(calls, parse_slos(run.description["settings"].get("slo", [])), window),
    }
    missing: dict[str, str] = {}
    summary = settle(_heading(run, figures, sampled, gap, window, stop_reason) | figures, missing)
    summary |= settle({"findings": findings(summary, calls, found, window)}, missing) | {"missing": missing}
    return Analysis(summary, timeline.timeline(run, found, edges, window), turn_table)
