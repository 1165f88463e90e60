"""The engine keeps no prefix."""

from loadgen.analysis.cache.causes import Cause
from loadgen.analysis.diagnosis.cache_loss import cache_loss
from loadgen.analysis.diagnosis.facts import Facts
from loadgen.analysis.diagnosis.finding import Finding
from loadgen.servers import advice


def find(facts: Facts) -> Finding | None:
    cache = facts.diagnosis.cache
    if not cache.caching_off:
        return None
    loss = cache_loss(facts, cache.count(Cause.EVICTED) + cache.count(Cause.UNKNOWN))
    if not loss:
        return None
    return Finding(
        kind="caching_off",
        title="Prefix caching is turned off",
        evidence=loss.evidence("had been sent to the same replica, which keeps no prefix"),
        advice=advice.turn_on_prefix_caching(),
        time_lost_s=loss.seconds,
    )
