"""The settings of a fleet that a run's /metrics, traits and GPU readings give outright."""

from typing import Any

import scipy  # it loads `optimize`, which is slow, only when that is used

from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.traits import Traits
from loadgen.analysis.gpu.energy_split import phase_watts
from loadgen.analysis.gpu.survey import Fleet
from loadgen.store.records import Unknown, known

Facts = dict[str, Any]  # by the key of `FleetSettings`


def cache_facts(engines: list[ComponentMetrics], traits: Traits) -> Facts:
    """Where replicas differ, the smallest cache."""
    facts: Facts = {}
    sizes = [engine.info.kv_tokens for engine in engines if engine.info.kv_tokens]
    if sizes:
        facts["kv_tokens"] = min(sizes)
    if any(engine.info.cache_setting("block_size") for engine in engines):
        facts["block_tokens"] = traits.block_tokens
    if any(engine.settings.get("cache_dtype", "").startswith("fp8") for engine in engines):
        facts["kv_dtype"] = "fp8"
    if traits.prefix_caching is not None:
        facts["prefix_caching"] = traits.prefix_caching
    return facts


def decoding_facts(traits: Traits) -> Facts:
    if not traits.speculation:
        return {"stream_interval": traits.stream_interval} if traits.stream_interval else {}
    accepted = traits.tokens_per_step - 1
    accepted_share = known(traits.speculation.acceptance_rate)
    if not accepted:
        return {}
    drafts = min(64, max(1, round(accepted / accepted_share) if accepted_share else 2 * round(accepted + 1)))

    def surplus(acceptance: float) -> float:
        return sum(acceptance**place for place in range(1, drafts + 1)) - min(accepted, drafts)

    return {
        "speculation": "eagle" if traits.recomputes_last_block else "ngram",
        "draft_tokens": drafts,
        "acceptance": round(scipy.optimize.brentq(surplus, 0, 1), 3),
    }


def gpus_per_replica(fleet: Fleet, replicas: int) -> int | Unknown:
    if not fleet.gpus:
        return Unknown("no GPU was sampled (--gpu)")
    if fleet.energy_doubt or fleet.serving.unsure:
        return Unknown(fleet.energy_doubt or "some of the sampled GPUs may be another job's")
    if len(fleet.gpus) % replicas:
        return Unknown(f"{len(fleet.gpus)} GPUs do not divide among {replicas} replicas")
    return len(fleet.gpus) // replicas


def power_facts(fleet: Fleet, gpus_each: int, largest_batch: int) -> Facts | Unknown:
    if isinstance(fleet.whole, Unknown):
        return fleet.whole
    watts = phase_watts(fleet.parts, fleet.whole.replicas, fleet.gpus, largest_batch)
    if isinstance(watts, Unknown):
        return watts
    return {
        "idle_w": round(watts.idle_w / gpus_each),
        "prefill_w": round(watts.prefill_w / gpus_each),
        "decode_w_by_batch": {batch: round(each / gpus_each) for batch, each in watts.decode_w_by_batch.items()},
    }
