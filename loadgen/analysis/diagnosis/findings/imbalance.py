"""One replica serves far more than its share of the calls, and is slower for it."""

import math

from loadgen.analysis.diagnosis.facts import MIN_CONTENTION_LOSS, Facts
from loadgen.analysis.diagnosis.finding import Finding
from loadgen.analysis.fleet.engines import answering
from loadgen.analysis.gpu.replica_figures import ReplicaFigures
from loadgen.servers import advice
from loadgen.store.records import known

_MOST_CALLS = 0.75  # too large a share in any fleet; in a large one, so is twice an even share


def _request_s_if_even(busiest: ReplicaFigures, others: list[ReplicaFigures], fleet_size: int) -> float:
    """How long its calls would have taken: at the others' pace, or else with its own work shared by the fleet."""
    if not others:
        return busiest.output_tokens * (known(busiest.tpot_s.p50) or math.inf) / fleet_size
    request_s = sum(other.request_s for other in others)
    output_tokens = sum(other.output_tokens for other in others)
    return busiest.output_tokens * request_s / output_tokens


def find(facts: Facts) -> Finding | None:
    replicas = facts.summary.replicas
    fleet_size = max(len(replicas), len(answering(facts.fleet.engines)))
    working = {name: replica for name, replica in replicas.items() if known(replica.output_tokens)}
    if fleet_size < 2 or not working:
        return None
    if len(working) < fleet_size and any(replica.doubt for replica in facts.fleet.replicas):
        return None  # one name may stand for several replicas
    name = max(working, key=lambda name: working[name].calls)
    busiest = working.pop(name)
    others = list(working.values())
    share = busiest.calls / facts.good_count
    if share < min(_MOST_CALLS, 2 / fleet_size):
        return None
    lost_s = busiest.request_s - _request_s_if_even(busiest, others, fleet_size)
    calls_overlap = busiest.request_s > 2 * facts.summary.window.seconds
    if lost_s < MIN_CONTENTION_LOSS * facts.request_s or not calls_overlap:
        return None
    return Finding(
        kind="imbalance",
        title="One replica takes most of the load",
        evidence=f"{name} served {share:.0%} of calls, where an even share is {1 / fleet_size:.0%}.",
        advice=advice.BALANCE_SESSIONS,
        time_lost_s=lost_s if others else None,
    )
