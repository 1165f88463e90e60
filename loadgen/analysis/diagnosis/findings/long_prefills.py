"""Decoding calls wait in steps that a long prefill stretches."""

from loadgen.analysis.diagnosis.facts import MIN_CONTENTION_LOSS, Facts
from loadgen.analysis.diagnosis.finding import Finding
from loadgen.analysis.gpu.time_estimate import STALL_S
from loadgen.config.units import show_seconds
from loadgen.servers import advice


def find(facts: Facts) -> Finding | None:
    stall_s = sum(split.stall_s for split in facts.splits)
    if stall_s < MIN_CONTENTION_LOSS * facts.request_s:
        return None
    return Finding(
        kind="long_prefills",
        title="Long prefills stall decoding",
        evidence=f"Decoding calls spent {stall_s / facts.request_s:.0%} of all request time in steps that prefill "
        f"stretched past {show_seconds(STALL_S)}.",
        advice=advice.SHORTEN_PREFILL_STEPS,
        time_lost_s=stall_s,
    )
