"""The phrases of the report's `Fleet` line, which names only what is unusual in the fleet's configuration."""

from collections.abc import Iterator
from typing import Any

from loadgen.report.words import number, seconds, share

Traits = dict[str, Any]
_SLOW_REFRESH_S = 1.5


def _streaming(traits: Traits) -> Iterator[str]:
    hidden = traits["hidden_tokens"]
    if count := sum(hidden["calls"].values()):
        how = hidden["asked_for"]
        revealed = f", of which {hidden['calls']['revealed']:,} were timed by asking for {how}" if how else ""
        yield f"the tool parser hid tokens of {count:,} replies{revealed}"
    if (traits["stream_interval"] or 1) > 1:
        yield f"stream interval {traits['stream_interval']}"
    elif (traits["tokens_per_chunk"] or 1) >= 1.5:
        yield f"{number(traits['tokens_per_chunk'])} tokens a chunk"
    if speculation := traits["speculation"]:
        accepted, each_step = share(speculation["acceptance_rate"], 0), number(speculation["tokens_per_step"])
        yield f"speculative decoding, with {accepted} of drafts accepted and {each_step} tokens a step"


def _cache(traits: Traits) -> Iterator[str]:
    if traits["prefix_caching"] is False:
        yield "prefix caching off"
    if "external" in (traits["cache_tiers"] or ()):
        yield "a cache tier beyond the GPU"
    if traits["recomputes_last_block"]:
        yield "each cache hit loses its last block"
    if traits["drops_reasoning"]:
        yield "the template rewrites each finished turn"


def _hardware(traits: Traits) -> Iterator[str]:
    engines, gpus = traits["engine_roles"], traits["gpu_roles"]
    if engines["prefill"]:
        yield f"{engines['prefill']} prefill and {engines['decode']} decode engines"
    if (sampled := sum(map(len, gpus.values()))) > len(gpus["serving"]):
        yield f"{len(gpus['serving'])} of {sampled} sampled GPUs serve"
    if (refresh_s := max(traits["refresh_s"].values(), default=0)) > _SLOW_REFRESH_S:
        yield f"telemetry refreshes every {seconds(refresh_s)}"


def traits(summary: dict[str, Any]) -> list[str]:
    fleet_traits = summary["traits"]
    refused = [*["a system message"] * (not fleet_traits["system_message"]), *fleet_traits["refused"]]
    return [
        *_streaming(fleet_traits),
        *_cache(fleet_traits),
        *_hardware(fleet_traits),
        *(f"it refuses {name}" for name in refused),
    ]
