"""Prefixes are evicted before their sessions come back."""

from loadgen.analysis.cache.causes import Cause
from loadgen.analysis.diagnosis.cache_loss import cache_loss
from loadgen.analysis.diagnosis.facts import Facts
from loadgen.analysis.diagnosis.finding import Finding
from loadgen.servers import advice


def find(facts: Facts) -> Finding | None:
    cache = facts.diagnosis.cache
    if cache.caching_off:
        return None
    loss = cache_loss(facts, cache.count(Cause.EVICTED))
    if not loss:
        return None
    return Finding(
        kind="eviction",
        title="The cache is too small for these pauses",
        evidence=loss.evidence("had been on the same replica, and were evicted"),
        advice=advice.ADD_KV_MEMORY,
        time_lost_s=loss.seconds,
    )
