"""Whether the engines counted just our calls.

The foreign share is the share of their tokens that were not ours. Below 0, it is the share of ours that they did not
count, as when a replica was not sampled.
"""

from loadgen.analysis.fleet.agreement import Agreement
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.readings import is_stale
from loadgen.analysis.stats.figures import Figure
from loadgen.store.records import Unknown
from loadgen.store.warnings import RunWarning, WarningKind

TOLERANCE = 0.02  # a foreign share within this of 0 is taken for 0


def _unrefreshed_share(engines: list[ComponentMetrics]) -> float:
    """How much of the run a page that refreshes slowly may not have shown yet at its last sample."""
    shares = [0.0]
    for engine in engines:
        if engine.refresh_s and is_stale(engine):
            times = engine.series["output_tokens"].times
            shares.append(1.5 * engine.refresh_s / (times[-1] - times[0]))
    return max(shares)


def measure_foreign_share(agreement: Agreement, engines: list[ComponentMetrics]) -> Figure:
    """By whichever count of tokens differs the most."""
    shares = []
    for tokens in (agreement.prompt_tokens, agreement.computed_tokens, agreement.output_tokens):
        if isinstance(tokens.ours, Unknown) or isinstance(tokens.server, Unknown):
            continue
        if tokens.server > max(tokens.ours, 0):
            shares.append(max(0.0, tokens.server - tokens.ours - tokens.unsure) / tokens.server)
        elif tokens.ours > 0:
            shares.append(min(0.0, tokens.server / tokens.ours - 1 + _unrefreshed_share(engines)))
    return max(shares, key=abs) if shares else Unknown("no token count is known on both sides")


def has_other_traffic(foreign_share: Figure) -> bool:
    return not isinstance(foreign_share, Unknown) and foreign_share > TOLERANCE


def missed_our_calls(foreign_share: Figure) -> bool:
    return not isinstance(foreign_share, Unknown) and foreign_share < -TOLERANCE


def counted_only_our_calls(foreign_share: Figure) -> bool:
    """True also where it cannot be told."""
    return not has_other_traffic(foreign_share) and not missed_our_calls(foreign_share)


def traffic_warnings(foreign_share: Figure) -> list[RunWarning]:
    if isinstance(foreign_share, Unknown) or counted_only_our_calls(foreign_share):
        return []
    if has_other_traffic(foreign_share):
        message = (
            f"Other traffic: {foreign_share:.0%} of the tokens in /metrics were not ours. Server and GPU figures "
            "include it."
        )
        return [RunWarning(WarningKind.OTHER_TRAFFIC, message)]
    message = f"/metrics counted {-foreign_share:.0%} fewer tokens than we sent. Give --metrics for every replica."
    return [RunWarning(WarningKind.REPLICAS_NOT_SAMPLED, message)]
