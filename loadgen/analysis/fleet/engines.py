"""Figures across a fleet's engines: prefill and decode roles, hits in every cache tier, and speculative decoding."""

from dataclasses import dataclass
from enum import StrEnum

from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.stats.figures import Figure, ratio, total
from loadgen.analysis.window import Window
from loadgen.store.records import Unknown

NO_ENGINE = "no engine's /metrics was sampled (--metrics)"
_NEARLY_ALL = 0.98


class Role(StrEnum):
    BOTH = "both"
    PREFILL = "prefill"
    DECODE = "decode"


@dataclass(frozen=True)
class Hits:
    """Prompt tokens, as /metrics counted them."""

    looked_up: float
    cached: float  # in any tier
    external: float  # the part of `cached` that came through a KV connector, not from the GPU's own cache


@dataclass(frozen=True)
class Speculation:
    acceptance_rate: Figure  # of the draft tokens
    tokens_per_step: Figure  # per call: the accepted draft tokens, plus the one that every step gives


def fleet_increase(engines: list[ComponentMetrics], metric: str, window: Window | None = None) -> Figure:
    span = (window.start_s, window.end_s) if window else ()
    return total([engine.increase(metric, *span) for engine in engines], NO_ENGINE)


def _counted(engine: ComponentMetrics, metric: str, otherwise: float = 0.0) -> float:
    count = engine.increase(metric)
    return otherwise if isinstance(count, Unknown) else count


def assign_roles(engines: list[ComponentMetrics], our_calls: int) -> None:
    """Set each engine's `role`, which is BOTH unless prefill and decode are disaggregated.

    Both kinds export the same metrics, so a prefill engine is recognised by ending every call after one token.
    """
    prefillers: list[ComponentMetrics] = []
    others: list[ComponentMetrics] = []
    for engine in engines:
        one_token_each = _counted(engine, "output_tokens") <= 1.05 * _counted(engine, "requests", our_calls)
        (prefillers if one_token_each and _counted(engine, "prompt_tokens") else others).append(engine)
    if not others:  # every call had one token, as in priming, so only the KV that they received marks decode engines
        others = [engine for engine in prefillers if _counted(engine, "kv_transfers")]
        prefillers = [engine for engine in prefillers if not _counted(engine, "kv_transfers")]
    moves_kv = any("kv_transfers" in engine.series or _counted(engine, "external_hits") for engine in others)
    decodes = any(_counted(engine, "output_tokens") for engine in others)
    disaggregated = bool(prefillers) and moves_kv and decodes
    for engine in prefillers:
        engine.role = Role.PREFILL if disaggregated else Role.BOTH
    for engine in others:
        engine.role = Role.DECODE if disaggregated else Role.BOTH


def answering(engines: list[ComponentMetrics]) -> list[ComponentMetrics]:
    """The engines that decode, which are all but the prefill engines. Each call is counted by exactly one."""
    return [engine for engine in engines if engine.role != Role.PREFILL]


def prefilling(engines: list[ComponentMetrics]) -> list[ComponentMetrics]:
    return [engine for engine in engines if engine.role == Role.PREFILL]


def _hits(engines: list[ComponentMetrics], window: Window | None) -> Hits | Unknown:
    summed = Hits(0.0, 0.0, 0.0)
    for engine in engines:
        external = fleet_increase([engine], "external_hits", window) if "external_hits" in engine.series else 0.0
        if "cached_tokens" in engine.series:
            looked_up = fleet_increase([engine], "prompt_tokens", window)
            cached = fleet_increase([engine], "cached_tokens", window)
        else:
            asked = "cache_queries" if "cache_queries" in engine.series else "prompt_tokens"
            looked_up = fleet_increase([engine], asked, window)
            cached = total([fleet_increase([engine], "cache_hits", window), external], "")
        if isinstance(cached, Unknown):
            return cached
        if isinstance(looked_up, Unknown):
            return looked_up
        if isinstance(external, Unknown):
            return external
        summed = Hits(summed.looked_up + looked_up, summed.cached + cached, summed.external + min(cached, external))
    return summed if engines else Unknown(NO_ENGINE)


def fleet_hits(engines: list[ComponentMetrics], window: Window | None = None) -> Hits | Unknown:
    """The fleet's cache hits, with each prompt counted once.

    Under disaggregation they are the prefill engines' hits. A decode engine counts transferred KV as an external hit,
    though a prefill engine has just computed it.
    """
    if not prefilling(engines):
        return _hits(engines, window)
    prefill, decode = _hits(prefilling(engines), window), _hits(answering(engines), window)
    if (
        isinstance(prefill, Unknown)
        or isinstance(decode, Unknown)
        or prefill.looked_up >= _NEARLY_ALL * decode.looked_up
    ):
        return prefill
    # Some routers send short or cached prompts straight to a decode engine.
    computed = (prefill.looked_up - prefill.cached) + (decode.looked_up - decode.cached)
    return Hits(decode.looked_up, max(0.0, decode.looked_up - computed), prefill.external)


def speculation(engines: list[ComponentMetrics], window: Window | None = None) -> Speculation | None:
    """The figures of speculative decoding, or None if it is off.

    vLLM exports its draft counters only when it speculates. SGLang always exports its gauge, at 0 when it is off.
    """
    if drafting := [engine for engine in answering(engines) if "draft_tokens" in engine.series]:
        accepted = fleet_increase(drafting, "accepted_tokens", window)
        no_drafts = "no token was drafted"
        rate = ratio(accepted, fleet_increase(drafting, "draft_tokens", window), no_drafts)
        # Every step gives one token that is not a draft, so output minus accepted drafts counts the steps.
        output = fleet_increase(drafting, "output_tokens", window)
        steps = (
            output if isinstance(output, Unknown) else accepted if isinstance(accepted, Unknown) else output - accepted
        )
        return Speculation(rate, ratio(output, steps, no_drafts))
    lengths = [engine.series["accept_length"][1] for engine in engines if "accept_length" in engine.series]
    means = [float(values[values >= 1].mean()) for values in lengths if (values > 1).any()]
    return Speculation(Unknown("SGLang gives only the length accepted"), sum(means) / len(means)) if means else None
