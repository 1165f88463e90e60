"""The chat template drops earlier reasoning, so each turn's prompt differs from what was cached."""

from loadgen.analysis.cache.traits import TEMPLATE_REWRITE
from loadgen.analysis.diagnosis.cache_loss import cache_loss
from loadgen.analysis.diagnosis.facts import Facts
from loadgen.analysis.diagnosis.finding import Finding


def find(facts: Facts) -> Finding | None:
    loss = cache_loss(facts, facts.diagnosis.cache.rewritten_by.get(TEMPLATE_REWRITE, 0))
    if not loss:
        return None
    return Finding(
        kind="template",
        title="The chat template rewrites each turn once it is over",
        evidence=loss.evidence(
            "were computed again because the template drops a turn's reasoning when the next user message comes"
        ),
        advice="Use a template that keeps earlier reasoning, if the model allows it.",
        time_lost_s=loss.seconds,
    )
