"""Hits are lost, and the fleet does not show whether to routing or to eviction."""

from loadgen.analysis.cache.causes import Cause
from loadgen.analysis.cache.misses import TokenSource
from loadgen.analysis.diagnosis.cache_loss import cache_loss
from loadgen.analysis.diagnosis.facts import Facts
from loadgen.analysis.diagnosis.finding import Finding
from loadgen.servers import advice


def find(facts: Facts) -> Finding | None:
    cache = facts.diagnosis.cache
    if cache.caching_off or cache.tokens_from == TokenSource.SOME_CALLS:  # the other calls may have hit
        return None
    loss = cache_loss(facts, cache.count(Cause.UNKNOWN))
    if not loss:
        return None
    flags = advice.cached_tokens_flags(engine.info.engine for engine in facts.fleet.engines)
    return Finding(
        kind="unknown_loss",
        title="Hits are lost to routing or to eviction",
        evidence=loss.evidence("had been sent before but missed, and we cannot tell which of the two it was"),
        advice=f"Give each engine its own gateway deployment and --metrics, and have it report cached tokens: {flags}.",
        time_lost_s=loss.seconds,
    )
