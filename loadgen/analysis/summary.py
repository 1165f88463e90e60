"""summary.json: every figure of a run, from its folder alone."""

from typing import Any

import pandas as pd

from loadgen.analysis import cache, energy, latency, servers, validity
from loadgen.analysis.counters import Unit, units
from loadgen.analysis.figures import ratio, settle
from loadgen.analysis.window import Window, measured_window, output_tokens, throughput
from loadgen.store.folder import FORMAT_VERSION
from loadgen.store.run import Run


def _traffic(run: Run, calls: pd.DataFrame, window: Window) -> dict[str, Any]:
    """The figures that each class of a mix has too."""
    return {
        "calls": latency.outcomes(calls),
        **latency.latency(calls, window),
        "throughput": throughput(run, calls, window),
        "cache": cache.cache(calls),
    }


def _fleet(run: Run, sampled: list[Unit], window: Window) -> dict[str, Any]:
    engines, gateways, gpus = ([u for u in sampled if u.kind == kind] for kind in ("engine", "gateway", "gpu"))
    answered = {sample["source"] for sample in run.samples if "values" in sample}
    complete = all(source["name"] in answered for source in run.description["sources"] if source["flag"] == "gpu")
    agreed = servers.agreement(run.calls, engines)
    return {
        "split": {"request_time": servers.request_time(run.calls, engines, window)},
        "energy": energy.energy(gpus, window, output_tokens(run, run.calls, window.start_s, window.end_s), complete),
        "agreement": agreed | {"foreign_share": servers.mismatch(agreed)},
        "engines": [servers.unit_figures(unit, window) for unit in engines],
        "gateways": [servers.unit_figures(unit, window) for unit in gateways],
        "gpus": [servers.unit_figures(unit, window) for unit in gpus],
    }


def _warnings(run: Run, figures: dict[str, Any], sampled: list[Unit], window: Window) -> list[str]:
    return [
        *run.description["warnings"],
        *validity.plan_warnings(run, figures["plan"]),
        *validity.call_warnings(run),
        *cache.cache_warnings(figures["cache"], figures["calls"]["ok"], run.job),
        *servers.traffic_warning(figures["agreement"]["foreign_share"]),
        *servers.telemetry_warnings(run, sampled),
        *energy.gpu_warnings([unit for unit in sampled if unit.kind == "gpu"], window),
    ]


def summarise(run: Run, stop_reason: str | None = None) -> dict[str, Any]:
    """`stop_reason` is for a run that could not write down why it stopped."""
    window, sampled, calls = measured_window(run), units(run.samples), run.calls
    figures = _traffic(run, calls, window) | _fleet(run, sampled, window)
    engines = [unit for unit in sampled if unit.kind == "engine"]
    hits, queries = (servers.fleet_increase(engines, metric, window) for metric in ("cache_hits", "cache_queries"))
    figures["cache"]["server_hit_rate"] = ratio(hits, queries, "the engines took no call in the window")
    mixed = "mix" in run.job.workload.get("profile", {})
    figures |= {
        "classes": {name: _traffic(run, part, window) for name, part in calls.groupby("workload")} if mixed else {},
        "plan": validity.plan(run),
        "client": validity.client(run, window),
    }
    reasons = validity.invalid_reasons(run, figures["client"], stop_reason)
    heading = {
        "format_version": FORMAT_VERSION,
        "valid": not reasons,
        "invalid_reasons": reasons,
        "complete": not any(reason.startswith("The run is incomplete") for reason in reasons),
        "simulated": run.description["simulated"] or any(unit.info.get("simulated") for unit in sampled),
        "warnings": _warnings(run, figures, sampled, window),
        "workload": run.job.workload["name"],
        "models": run.job.dialect.models,
        "load": {"users": run.job.users, "rate": run.job.rate, "affinity": run.job.affinity},
        "window": vars(window) | {"seconds": window.seconds},
    }
    missing: dict[str, str] = {}
    return settle(heading | figures, missing) | {"missing": missing}
