"""The tools at the head of the prompt change, so nothing after them can hit."""

from loadgen.analysis.diagnosis.cache_loss import cache_loss
from loadgen.analysis.diagnosis.facts import Facts
from loadgen.analysis.diagnosis.finding import Finding
from loadgen.workload.session import Rewrite


def find(facts: Facts) -> Finding | None:
    loss = cache_loss(facts, facts.diagnosis.cache.rewritten_by.get(Rewrite.CATALOGUE, 0))
    if not loss:
        return None
    return Finding(
        kind="catalogue",
        title="The tool catalogue changes between calls",
        evidence=loss.evidence("were computed again because the tools before them were reordered or filtered"),
        advice="Have the gateway sort the tools, and filter them once for each session.",
        time_lost_s=loss.seconds,
    )
