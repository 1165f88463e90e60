"""Each replica's figures."""

from dataclasses import dataclass

from loadgen.analysis.fleet.request_time import RequestTime
from loadgen.analysis.gpu.decode_model import DecodeModelFigures
from loadgen.analysis.gpu.energy_split import EnergySplit
from loadgen.analysis.gpu.time_split import GpuTime
from loadgen.analysis.stats.figures import Figure
from loadgen.store.records import Unknown, inlined, omitted_if_none, stored_as


@dataclass(frozen=True)
class EngineName:
    source: str  # the --metrics that reports it
    name: str = stored_as("unit")


@dataclass(frozen=True)
class ReplicaLatency:
    """In seconds."""

    count: int
    mean: Figure
    p50: Figure
    p95: Figure


@dataclass(frozen=True, kw_only=True)
class ReplicaEnergy:
    by_phase: EnergySplit = inlined()
    joules: Figure


@dataclass(frozen=True)
class ReplicaFigures:
    """An entry of `replicas` in summary.json. Its calls are the good ones in the measured window."""

    engine: EngineName | Unknown
    foreign_share: Figure  # of its engine's tokens, those that were not ours
    calls: int
    output_tokens: float  # NaN if no call reported any
    request_s: float  # the calls' durations, summed
    hit_rate: Figure  # of prompt tokens, as the responses gave it
    ttft_s: ReplicaLatency
    tpot_s: ReplicaLatency
    request_time: RequestTime
    gpu_time: GpuTime
    energy: ReplicaEnergy
    decode_model: DecodeModelFigures | None = omitted_if_none()  # only where GPU time was estimated
    decode_steps: list[list[float]] | None = omitted_if_none()  # that model's data, which a later run can reuse
