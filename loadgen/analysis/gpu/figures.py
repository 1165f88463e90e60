"""All that summary.json says of the fleet and its GPUs."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from loadgen.analysis.fleet import agreement
from loadgen.analysis.fleet.agreement import Agreement, AgreementFigures, ComparedTotal, FirstTokenAgreement
from loadgen.analysis.fleet.component_figures import ComponentFigures, GaugeFigures, component_figures
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.readings import reading_warnings
from loadgen.analysis.fleet.request_time import RequestTime, request_time
from loadgen.analysis.fleet.trait_figures import TraitFigures, trait_figures
from loadgen.analysis.gpu import cost, energy, fleet_split
from loadgen.analysis.gpu.cost import Cost, EnergyPerWork, Prices
from loadgen.analysis.gpu.decode_model import DecodeModelFigures
from loadgen.analysis.gpu.energy import EnergyMethod
from loadgen.analysis.gpu.energy_split import EnergySplit
from loadgen.analysis.gpu.replica_figures import EngineName, ReplicaEnergy, ReplicaFigures, ReplicaLatency
from loadgen.analysis.gpu.roles import gpu_role_warnings
from loadgen.analysis.gpu.survey import Fleet
from loadgen.analysis.gpu.time_split import GpuTime
from loadgen.analysis.stats.figures import Figure
from loadgen.analysis.window import Window
from loadgen.store.records import Unknown
from loadgen.store.run import Run


class GpuTimeSource(StrEnum):
    ENGINE = "engine"  # it timed its own GPU
    ESTIMATE = "estimate"  # from when our chunks arrived


@dataclass(frozen=True)
class SplitFigures:
    """`split` in summary.json: prefill against decode, by three measures."""

    request_time: RequestTime
    gpu_time: GpuTime
    energy: EnergySplit
    gpu_time_source: GpuTimeSource


@dataclass(frozen=True)
class EnergyFigures:
    """`energy` in summary.json: what the serving GPUs drew in the window."""

    joules: Figure
    mean_watts: Figure  # of all of them together
    method: EnergyMethod | Unknown
    gpus: int
    joules_per_output_token: Figure
    joules_per_call: Figure
    joules_per_session: Figure
    above_idle: EnergyPerWork  # without what the GPUs would have drawn anyway


@dataclass(frozen=True)
class FleetFigures:
    """Each field is the entry of that name in summary.json."""

    traits: TraitFigures
    split: SplitFigures
    energy: EnergyFigures
    cost: Cost
    agreement: AgreementFigures
    replicas: dict[str, ReplicaFigures]
    engines: list[ComponentFigures]
    gateways: list[ComponentFigures]
    gpus: list[ComponentFigures]


def _energy_doubt(run: Run, fleet: Fleet) -> str | None:
    """Why the serving GPUs' energy may not be that of our calls."""
    answered = {sample["source"] for sample in run.samples if "values" in sample}
    replicas = max(len(fleet.replicas), len(fleet.engines))
    if fleet.metrics.gpus and not fleet.gpus:
        return "none of the sampled GPUs holds a model, so --gpu names another host"
    if fleet.gpu_roles.shared:
        return "a GPU is split by MIG, and its power is that of all its slices, not only ours"
    if not fleet.gpus or (all(replica.gpus for replica in fleet.replicas) and len(fleet.replicas) == replicas > 1):
        return None
    if any(each["flag"] == "gpu" and each["name"] not in answered for each in run.description["sources"]):
        return "a GPU source did not answer, so some GPUs are left out"
    places = sum(len(gpu.info.get("mig_slices", [gpu])) for gpu in fleet.gpus)
    return f"only {len(fleet.gpus)} GPUs were sampled, for {replicas} replicas" if places < replicas else None


def _gpu(gpu: ComponentMetrics, window: Window) -> ComponentFigures:
    figures = component_figures(gpu, window)
    stored = energy.gpu_figures(gpu, agreement.unit_figures(gpu, window), window)
    metrics = {m: GaugeFigures(**stored[m]) if isinstance(stored[m], dict) else stored[m] for m in figures.metrics}
    return replace(figures, metrics=metrics, throttled_share=stored["throttled_share"])


def _replicas(run: Run, fleet: Fleet, window: Window) -> dict[str, ReplicaFigures]:
    figures = {}
    for replica, stored in zip(fleet.replicas, fleet_split.replica_figures(run, fleet, window).values(), strict=True):
        engines = [replica.engine] if replica.engine else []
        foreign = agreement.is_foreign(replica.foreign_share)
        joules = stored["energy"].pop("joules")
        typed: dict[str, Any] = {
            "engine": EngineName(replica.engine.source, replica.engine.name) if replica.engine else stored["engine"],
            "ttft_s": ReplicaLatency(**stored["ttft_s"]),
            "tpot_s": ReplicaLatency(**stored["tpot_s"]),
            "request_time": request_time(run.calls.iloc[replica.rows], engines, window, foreign),
            "gpu_time": GpuTime(**stored["gpu_time"]),
            "energy": ReplicaEnergy(by_phase=EnergySplit(**stored["energy"]), joules=joules),
            "decode_model": DecodeModelFigures(**stored["decode_model"]) if "decode_model" in stored else None,
        }
        figures[replica.name] = ReplicaFigures(**stored | typed)
    return figures


def fleet_figures(run: Run, fleet: Fleet, window: Window, prices: Prices) -> FleetFigures:
    doubt = _energy_doubt(run, fleet)
    drawn = energy.energy(fleet.gpus, window)
    work = cost.work_done(run, window, fleet.traits.chunk_tokens)
    if doubt and not fleet.gpus:
        drawn |= Unknown(doubt).each("joules", "mean_watts", "method")
    joules, gpus, foreign = drawn["joules"], drawn["gpus"], agreement.is_foreign(fleet.foreign_share)
    if why := "the GPUs served other traffic too" if foreign and gpus else doubt:
        joules = gpus = Unknown(why)
    split = fleet_split.split_figures(run, fleet, joules, window, foreign)
    above = split["energy"]["above_idle_j"]
    priced = cost.cost(vars(prices), gpus, joules, window, work)
    priced["prices"] = prices
    drawn |= cost.per_unit(joules, work)
    return FleetFigures(
        traits=trait_figures(run, fleet.traits, fleet.metrics, window),
        split=SplitFigures(
            request_time(run.calls, fleet.engines, window, foreign),
            GpuTime(**split["gpu_time"]),
            EnergySplit(**split["energy"]),
            GpuTimeSource(split["gpu_time_source"]),
        ),
        energy=EnergyFigures(**drawn, above_idle=EnergyPerWork(above, **cost.per_unit(above, work))),
        cost=Cost(**priced),
        agreement=AgreementFigures(
            totals=Agreement(**{name: ComparedTotal(**pair) for name, pair in fleet.checked.agreement.items()}),
            mean_ttft_s=FirstTokenAgreement(**agreement.first_token_agreement(run.calls, fleet.engines)),
            foreign_share=fleet.foreign_share,
        ),
        replicas=_replicas(run, fleet, window),
        engines=[component_figures(engine, window) for engine in fleet.engines],
        gateways=[component_figures(gateway, window) for gateway in fleet.metrics.gateways],
        gpus=[_gpu(gpu, window) for gpu in fleet.metrics.gpus],
    )


def fleet_warnings(run: Run, fleet: Fleet, window: Window) -> list[str]:
    doubt = _energy_doubt(run, fleet)
    return [
        *agreement.traffic_warning(fleet.foreign_share),
        *agreement.telemetry_warnings(run, fleet.metrics.components),
        *reading_warnings(run, fleet.metrics.components),
        *([f"Energy per token and cost are unknown: {doubt}."] if doubt else []),
        *gpu_role_warnings(fleet.metrics.gpus, fleet.gpu_roles),
        *energy.gpu_warnings(fleet.gpus, window),
    ]
