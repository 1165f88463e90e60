"""Hits are lost because a session's calls reach different replicas."""

from loadgen.analysis.cache.causes import Cause
from loadgen.analysis.cache.hit_rate import STICKY
from loadgen.analysis.diagnosis.cache_loss import cache_loss
from loadgen.analysis.diagnosis.facts import Facts
from loadgen.analysis.diagnosis.finding import Finding
from loadgen.servers.advice import TURN_ON_AFFINITY


def find(facts: Facts) -> Finding | None:
    cache = facts.diagnosis.cache
    if (cache.stickiness or 0) >= STICKY:  # what is left is each replica's first sight of a shared prefix
        return None
    loss = cache_loss(facts, cache.count(Cause.OTHER_REPLICA))
    if not loss:
        return None
    fate = "were cached on another replica"
    if cache.stickiness is not None:
        fate += f", and {cache.stickiness:.0%} of calls stayed on their replica"
    if cache.affinity_asked:
        title = "Session affinity is not in effect"
        advice = TURN_ON_AFFINITY
    else:
        title = "Without session affinity, hits are lost"
        advice = "Have clients send a session id, and the gateway route by it. --affinity on shows the gain."
    return Finding("affinity", title, loss.evidence(fate), advice, loss.seconds)
