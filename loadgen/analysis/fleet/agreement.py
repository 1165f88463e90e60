"""What the engines' own counters say, and whether that agrees with what we sent."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from loadgen.analysis.fleet.counters import COUNTERS, ComponentMetrics, accumulate
from loadgen.analysis.fleet.engines import NO_ENGINE, answering, fleet_hits, fleet_increase, prefilling
from loadgen.analysis.fleet.readings import is_stale
from loadgen.analysis.stats.figures import Figure, ratio, total
from loadgen.analysis.window import Window
from loadgen.protocols.outcome import OK
from loadgen.protocols.timing import Hidden
from loadgen.store.records import Unknown, inlined
from loadgen.store.run import Run

TOLERANCE = 0.02
COUNTED = "phase outcome duration_s ttft_s chunks prompt_tokens cached_tokens output_tokens".split()  # noqa: SIM905
COUNTED += ["planned_prompt_tokens", "planned_output_tokens", "hidden_tokens", "gateway_s"]
_NEVER_RAN = ["context_length", "unauthorised", "rejected", "rate_limited", "cooldown", "key_limit", "connect_error"]
_NEVER_RAN += ["body_too_large"]
_PHASES = ("queue_s", "prefill_s", "decode_s")


@dataclass(frozen=True)
class ComparedTotal:
    ours: Figure  # from the good calls' responses
    server: Figure  # from /metrics
    unsure: float  # the most that calls which failed or were cut off may have added on the server


@dataclass(frozen=True)
class Agreement:
    """Our totals beside the engines', from the sample before the first load to the one after the drain."""

    prompt_tokens: ComparedTotal
    cached_tokens: ComparedTotal
    computed_tokens: ComparedTotal  # the prompt tokens that were not cached
    output_tokens: ComparedTotal
    request_s: ComparedTotal
    decode_s: ComparedTotal


@dataclass(frozen=True)
class FirstTokenAgreement:
    """Mean TTFT over the whole run, in seconds."""

    ours: Figure
    server: Figure  # from the engines' own histogram
    gateway: Figure  # the overhead that the gateway reported


@dataclass(frozen=True, kw_only=True)
class AgreementFigures:
    """`agreement` in summary.json."""

    totals: Agreement = inlined()
    mean_ttft_s: FirstTokenAgreement
    foreign_share: Figure  # of the servers' tokens, those that were not ours; below 0, those of ours that they missed


def unit_figures(unit: ComponentMetrics, window: Window) -> dict[str, Any]:
    span = (window.start_s, window.end_s)
    figures = {"source": unit.source, "unit": unit.name, "info": unit.info}
    figures |= {"role": unit.role} if unit.role else {}
    figures |= {"dropped_readings": unit.dropped} if unit.dropped else {}
    return figures | {
        metric: unit.increase(metric, *span)
        if metric in COUNTERS
        else {"mean": unit.mean(metric, *span), "max": unit.peak(metric, *span)}
        for metric in unit.series
        if metric != "throttle_reasons"
    }


def _with_share(seconds: dict[str, Figure]) -> dict[str, Any]:
    busy = total([seconds["prefill_s"], seconds["decode_s"]], "")
    return seconds | {"prefill_share": ratio(seconds["prefill_s"], busy, "no call finished in the window")}


def _waits(good: pd.DataFrame) -> pd.Series:
    return good["ttft_s"].fillna(good["duration_s"])


def client_request_time(calls: pd.DataFrame) -> dict[str, Any]:
    """Our clocks cannot tell the queue or the gateway from prefill, so here prefill is the whole wait."""
    good = calls.loc[calls["outcome"] == OK, ["duration_s", "ttft_s", "hidden_tokens"]]
    if (good["hidden_tokens"] == Hidden.UNTIMED).any():
        return _with_share(Unknown("the first token of some calls was hidden").each(*_PHASES))
    waited = _waits(good)
    queue = Unknown("the client cannot tell queueing from prefill")
    return _with_share({"queue_s": queue, "prefill_s": waited.sum(), "decode_s": (good["duration_s"] - waited).sum()})


def request_time(calls: pd.DataFrame, engines: list[ComponentMetrics], window: Window, foreign: bool) -> dict[str, Any]:
    """Request-seconds: calls overlap, so thirty that decode in one step count thirty times."""
    ended = (calls["start_s"] + calls["duration_s"]).between(window.start_s, window.end_s)
    client = client_request_time(calls[ended])  # the same calls as the counters, which move when a call finishes
    engine = _with_share({phase: fleet_increase(engines, phase, window) for phase in _PHASES})
    if foreign:
        engine = Unknown("the engines' counters include other traffic").each(*engine)
    source = "client" if isinstance(engine["prefill_share"], Unknown) else "engine"
    both = [
        total([side[p] for p in _PHASES if p != "queue_s" or not isinstance(side[p], Unknown)], "")
        for side in (engine, client)
    ]
    inside = ratio(both[0], both[1], "no call finished in the window")
    sides = {
        "engine": engine,
        "client": client,
        "outside_engine_share": inside if isinstance(inside, Unknown) else 1 - inside,
    }
    return sides[source] | {"source": source} | sides  # type: ignore[operator]


def sent(calls: pd.DataFrame) -> dict[str, tuple[Figure, float]]:
    """Our totals, each with what calls that failed or were cut off may have added on the server."""
    calls, load = calls[COUNTED], calls["phase"] != "probe"
    good, lost = calls[load & (calls["outcome"] == OK)], calls[load & (calls["outcome"] != OK)]
    good = good.assign(computed_tokens=good["prompt_tokens"] - good["cached_tokens"])
    lost = lost[~lost["outcome"].isin(_NEVER_RAN)]

    def ours(column: str) -> Figure:
        return Unknown(f"some calls reported no {column}") if good[column].isna().any() else good[column].sum()

    prompts = lost["planned_prompt_tokens"].sum() * 1.05
    # The engine may be a few chunks ahead of the last that we saw, or any way ahead where tokens are hidden.
    chunk_tokens = max(1.0, good["output_tokens"].sum() / max(1, good["chunks"].sum()))
    ahead = chunk_tokens * (1.5 * lost["chunks"] + 8)
    if good["hidden_tokens"].isin([Hidden.BRACKETED, Hidden.UNTIMED]).any():
        ahead = ahead.where(lost["planned_output_tokens"].isna(), math.inf)
    replies = lost["planned_output_tokens"].fillna(math.inf).clip(upper=ahead).sum()
    return {
        **{name: (ours(name), prompts) for name in ("prompt_tokens", "cached_tokens", "computed_tokens")},
        "output_tokens": (ours("output_tokens"), replies),
        "request_s": (good["duration_s"].sum(), 0.0),
        "decode_s": (client_request_time(good)["decode_s"], 0.0),
    }


def agreement(ours: dict[str, tuple[Figure, float]], engines: list[ComponentMetrics]) -> dict[str, Any]:
    """Our totals beside the engines', from the sample before the first load to the one after the drain."""
    theirs = {name: fleet_increase(answering(engines), name) for name in ours}
    hits = fleet_hits(engines)
    theirs["cached_tokens"] = hits if isinstance(hits, Unknown) else hits.cached
    if not isinstance(phases := total([fleet_increase(engines, phase) for phase in _PHASES], NO_ENGINE), Unknown):
        theirs["request_s"] = phases
    return {name: {"ours": mine, "server": theirs[name], "unsure": unsure} for name, (mine, unsure) in ours.items()}


def first_token_agreement(calls: pd.DataFrame, engines: list[ComponentMetrics]) -> dict[str, Figure]:
    """Mean TTFT over the whole run: ours, the engines' own histogram, and the overhead that the gateway reported."""
    answered = calls.loc[(calls["phase"] != "probe") & calls["ttft_s"].notna(), ["ttft_s", "gateway_s"]]
    none = "no call got a first token"
    server = ratio(fleet_increase(engines, "first_token_s"), fleet_increase(engines, "first_tokens"), none)
    return {
        "ours": ratio(answered["ttft_s"].sum(), len(answered), none),
        "server": Unknown("prefill and decode engines each time a part of it") if prefilling(engines) else server,
        "gateway": ratio(answered["gateway_s"].sum(), answered["gateway_s"].count(), "no gateway reported any"),
    }


def _unrefreshed_share(engines: list[ComponentMetrics]) -> float:
    """How much of the run a page that refreshes slowly may not have shown yet at its last sample."""
    stale = [engine for engine in engines if is_stale(engine)]
    spans_s = [(engine.refresh_s or 0, engine.series["output_tokens"][0]) for engine in stale]
    return max((1.5 * refresh_s / (times[-1] - times[0]) for refresh_s, times in spans_s), default=0.0)


def mismatch(agreed: dict[str, Any], engines: list[ComponentMetrics]) -> Figure:
    """The share of the servers' tokens that were not ours; below 0, the share of ours that they did not count."""
    shares = []
    for name in ("prompt_tokens", "computed_tokens", "output_tokens"):
        ours, server, unsure = agreed[name].values()
        if not isinstance(ours, Unknown) and not isinstance(server, Unknown) and max(ours, server) > 0:
            if server > ours:
                shares.append(max(0.0, server - ours - unsure) / server)
            else:
                shares.append(min(0.0, server / ours - 1 + _unrefreshed_share(engines)))
    return max(shares, key=abs) if shares else Unknown("no token count is known on both sides")


def is_foreign(share: Figure) -> bool:
    return not isinstance(share, Unknown) and share > TOLERANCE


def traffic_warning(share: Figure) -> list[str]:
    if isinstance(share, Unknown) or abs(share) <= TOLERANCE:
        return []
    if share > 0:
        return [
            f"Other traffic: {share:.0%} of the tokens in /metrics were not ours. Server and GPU figures include it."
        ]
    return [f"/metrics counted {-share:.0%} fewer tokens than we sent. Give --metrics for every replica."]


def telemetry_warnings(run: Run, sampled: list[ComponentMetrics]) -> list[str]:
    warnings = []
    for source in (source["name"] for source in run.description["sources"]):
        lines = [sample for sample in run.samples if sample["source"] == source]
        errors = Counter(line["error"] for line in lines if "error" in line)
        looks = len({line["at_s"] for line in lines})
        if errors or not lines:
            how = f"{errors.total()} of {looks} samples failed" if errors.total() < looks else "no sample"
            warnings.append(
                f"Telemetry from {source}: {how}: {errors.most_common(1)[0][0] if errors else 'no answer'}."
            )
    for unit in sampled:
        counters = [accumulate(values) for metric, (_, values) in unit.series.items() if metric in COUNTERS]
        if not all(counter.reliable for counter in counters):
            warnings.append(
                f"The counters of {unit.source} are unreliable, and are not summed: they go up and down, "
                "as when several processes answer one URL. Give each its own."
            )
        elif any(counter.resets for counter in counters):
            warnings.append(f"The counters of {unit.source} were reset during the run: it may have restarted.")
        warnings += [f"NVML refused {metric}: {reason}." for metric, reason in unit.refused.items()]
    return list(dict.fromkeys(warnings))
