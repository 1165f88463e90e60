"""What tokens that missed the cache cost, for the findings about it."""

from dataclasses import dataclass

from loadgen.analysis.cache.causes import Cause
from loadgen.analysis.diagnosis.facts import MIN_LOSS, Facts
from loadgen.store.records import known

MIN_TOKENS = 0.02  # of all prompt tokens


@dataclass(frozen=True)
class CacheLoss:
    prompt_share: float
    prefill_share: float  # of the tokens that were computed
    seconds: float  # request-seconds

    def evidence(self, fate: str) -> str:
        """`fate` says what happened to the tokens."""
        return f"{self.prompt_share:.1%} of prompt tokens, or {self.prefill_share:.0%} of all prefill, {fate}."


def _prefill_cost_s(facts: Facts) -> float:
    """Prefill delays its own call, and takes its share of the GPU from all the others."""
    calls = facts.good_calls("ttft_s", "gateway_s")
    own_wait_s = float((calls["ttft_s"] - calls["gateway_s"].fillna(0)).sum())
    taken_from_others_s = (known(facts.diagnosis.gpu.prefill_share) or 0) * facts.request_s
    return max(own_wait_s, taken_from_others_s)


def cache_loss(facts: Facts, lost_tokens: float) -> CacheLoss | None:
    """None if it is too small to report."""
    cache = facts.diagnosis.cache
    if Cause.HIT not in cache.tokens or not cache.computed_tokens:
        return None
    loss = CacheLoss(
        prompt_share=lost_tokens / sum(cache.tokens.values()),
        prefill_share=lost_tokens / cache.computed_tokens,
        seconds=_prefill_cost_s(facts) * lost_tokens / cache.computed_tokens,
    )
    return loss if loss.prompt_share >= MIN_TOKENS and loss.seconds >= MIN_LOSS * facts.request_s else None
