"""Calls wait for the engine to schedule them."""

from loadgen.analysis.diagnosis.facts import MIN_CONTENTION_LOSS, Facts
from loadgen.analysis.diagnosis.finding import Finding
from loadgen.config.units import show_seconds


def find(facts: Facts) -> Finding | None:
    # Calls queue during an outage too, which says nothing of capacity.
    queue_s = (facts.diagnosis.engines.queue_s or 0) - facts.diagnosis.stalled_request_s
    if queue_s < MIN_CONTENTION_LOSS * facts.request_s:
        return None
    return Finding(
        kind="queueing",
        title="Calls queue at the engine",
        evidence=f"Calls spent {show_seconds(queue_s / facts.good_count)} each, on average, waiting to be scheduled.",
        advice="The fleet is past its capacity at this load. Fix any cache finding first, then add replicas.",
        time_lost_s=min(queue_s, facts.request_s),
    )
