"""The fleet's traits as summary.json reports them."""

from dataclasses import dataclass
from enum import StrEnum

from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.engines import EngineRole, Speculation, fleet_hits, speculation
from loadgen.analysis.fleet.metrics import FleetMetrics
from loadgen.analysis.fleet.traits import Traits, count_hidden
from loadgen.analysis.gpu.roles import GpuRole, gpu_name
from loadgen.analysis.stats.figures import Figure
from loadgen.analysis.window import Window
from loadgen.protocols.timing import Hidden
from loadgen.store.records import Unknown
from loadgen.store.run import Run


class CacheTier(StrEnum):
    GPU = "gpu"
    EXTERNAL = "external"  # reached through a KV connector


@dataclass(frozen=True)
class HiddenTokens:
    """Tokens that a tool parser kept out of the stream."""

    calls: dict[Hidden, int]  # measured calls, by what is known of those tokens' times
    asked_for: str | None  # the request field with which we had the server reveal them


@dataclass(frozen=True)
class TraitFigures:
    """`traits` in summary.json. The fields that `Traits` has too are described there."""

    hidden_tokens: HiddenTokens
    tokens_per_chunk: Figure
    stream_interval: int | None
    prefix_caching: bool | None
    cache_tiers: list[CacheTier] | Unknown
    recomputes_last_block: bool
    drops_reasoning: bool
    speculation: Speculation | None  # in the measured window
    engine_roles: dict[EngineRole, int]  # how many engines have each role
    gpu_roles: dict[GpuRole, list[str]]  # the names of the GPUs that have each role
    refresh_s: dict[str, float]  # by source, of those that update more seldom than we sample
    system_message: bool  # False if the chat template takes none
    refused: list[str]  # our request fields and headers that the gateway rejected


def _hidden_tokens(run: Run) -> HiddenTokens:
    stream = run.job.traits.stream
    calls = count_hidden(run.calls)
    asked = stream.hides_tokens or stream.always_reveal or any(calls.values())
    return HiddenTokens(calls, asked_for=stream.reveal_with if asked else None)


def _cache_tiers(engines: list[ComponentMetrics]) -> list[CacheTier] | Unknown:
    hits = fleet_hits(engines)
    if isinstance(hits, Unknown):
        return hits
    return [CacheTier.GPU, CacheTier.EXTERNAL] if hits.external else [CacheTier.GPU]


def trait_figures(run: Run, traits: Traits, metrics: FleetMetrics, window: Window) -> TraitFigures:
    engines = metrics.engines
    return TraitFigures(
        hidden_tokens=_hidden_tokens(run),
        tokens_per_chunk=traits.tokens_per_chunk,
        stream_interval=traits.stream_interval,
        prefix_caching=traits.prefix_caching,
        cache_tiers=_cache_tiers(engines),
        recomputes_last_block=traits.recomputes_last_block,
        drops_reasoning=traits.drops_reasoning,
        speculation=speculation(engines, window),
        engine_roles={role: sum(engine.role == role for engine in engines) for role in EngineRole},
        gpu_roles={role: [gpu_name(gpu) for gpu in metrics.gpus if gpu.role == role] for role in GpuRole},
        refresh_s={component.source: component.refresh_s for component in metrics.components if component.refresh_s},
        system_message=run.job.dialect.system_message,
        refused=run.job.traits.refused,
    )
