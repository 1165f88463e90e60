"""The phrases of the report's `Fleet` line, which names only what is unusual in the fleet's configuration."""

from collections.abc import Iterator

from loadgen.analysis.fleet.engines import EngineRole
from loadgen.analysis.fleet.trait_figures import CacheTier, HiddenTokens, TraitFigures
from loadgen.analysis.gpu.roles import GpuRole
from loadgen.protocols.timing import Hidden
from loadgen.report.words import number, seconds, share
from loadgen.store.records import known

_SLOW_REFRESH_S = 1.5
_LARGE_CHUNK_TOKENS = 1.5


def _hidden_tokens(hidden: HiddenTokens) -> Iterator[str]:
    replies = sum(hidden.calls.values())
    if not replies:
        return
    phrase = f"the tool parser hid tokens of {replies:,} replies"
    if hidden.asked_for:
        phrase += f", of which {hidden.calls[Hidden.REVEALED]:,} were timed by asking for {hidden.asked_for}"
    yield phrase


def _streaming(traits: TraitFigures) -> Iterator[str]:
    if (traits.stream_interval or 1) > 1:
        yield f"stream interval {traits.stream_interval}"
    elif (known(traits.tokens_per_chunk) or 1) >= _LARGE_CHUNK_TOKENS:
        yield f"{number(traits.tokens_per_chunk)} tokens a chunk"
    if speculation := traits.speculation:
        accepted = share(speculation.acceptance_rate, 0)
        per_step = number(speculation.tokens_per_step)
        yield f"speculative decoding, with {accepted} of drafts accepted and {per_step} tokens a step"


def _cache(traits: TraitFigures) -> Iterator[str]:
    if traits.prefix_caching is False:
        yield "prefix caching off"
    if CacheTier.EXTERNAL in (known(traits.cache_tiers) or []):
        yield "a cache tier beyond the GPU"
    if traits.recomputes_last_block:
        yield "each cache hit loses its last block"
    if traits.drops_reasoning:
        yield "the template rewrites each finished turn"


def _hardware(traits: TraitFigures) -> Iterator[str]:
    engines = traits.engine_roles
    if engines[EngineRole.PREFILL]:
        yield f"{engines[EngineRole.PREFILL]} prefill and {engines[EngineRole.DECODE]} decode engines"
    sampled = sum(len(gpus) for gpus in traits.gpu_roles.values())
    serving = len(traits.gpu_roles[GpuRole.SERVING])
    if sampled > serving:
        yield f"{serving} of {sampled} sampled GPUs serve"
    refresh_s = max(traits.refresh_s.values(), default=0)
    if refresh_s > _SLOW_REFRESH_S:
        yield f"telemetry refreshes every {seconds(refresh_s)}"


def _refusals(traits: TraitFigures) -> Iterator[str]:
    if not traits.system_message:
        yield "it refuses a system message"
    for name in traits.refused:
        yield f"it refuses {name}"


def unusual(traits: TraitFigures) -> list[str]:
    return [
        *_hidden_tokens(traits.hidden_tokens),
        *_streaming(traits),
        *_cache(traits),
        *_hardware(traits),
        *_refusals(traits),
    ]
