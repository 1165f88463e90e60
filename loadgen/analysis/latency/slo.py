"""Whether a run met its SLOs, and its goodput. A call that failed or did not finish misses every limit."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.latency import calls as latency
from loadgen.analysis.latency.stalls import Stall, held_back, stalled_share
from loadgen.analysis.stats.figures import MIN_BEYOND, censored_percentile, percentile, ratio, samples_needed
from loadgen.analysis.window import Window, no_usage
from loadgen.config.slo import Slo
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.protocols.timing import Hidden
from loadgen.store.records import Unknown

_OF_CALLS, _OF_SPANS = ("ttft", "tpot", "interactivity"), ("turn", "session")
_MIN_HIT_RATE_CALLS = 20
_AMONG_FAILED = "it falls among those that failed or did not finish"


@dataclass(frozen=True)
class Verdict:
    """Of one rule."""

    samples: int
    needed: int | None  # None where no number of samples would settle it
    beyond: int = 0  # samples on the wrong side of the limit
    certain_miss: bool = False  # enough samples would have missed too, even if all the others had been good
    met: bool | None = None
    value: float | None = None
    note: str = ""
    stalled: bool = False  # it was missed, and stalls alone are enough for that


def _last_attempts(calls: pd.DataFrame) -> pd.DataFrame:
    measured = calls[calls["measured"]]
    return (
        measured.drop_duplicates(["session", "agent", "call"], keep="last") if measured["retried"].any() else measured
    )


def _call_values(calls: pd.DataFrame, metric: str) -> pd.Series:
    """NaN for a good call that has no such figure. TTFT counts from the first attempt."""
    seconds = calls["ttft_s"] + calls["retry_s"] if metric == "ttft" else calls["tpot_s"]
    counted = calls["outcome"] == OK
    if metric == "ttft":  # that we cut a reply off takes nothing from its first token
        counted |= (calls["outcome"] == CANCELLED) & seconds.notna()
    seconds = seconds.where(counted, np.inf)
    return 1 / seconds if metric == "interactivity" else seconds


def _verdict(slo: Slo, value: float, samples: int, beyond: int, needed: int) -> Verdict:
    allowed = slo.allowed_share * max(samples, needed)
    too_many = beyond > allowed + 1e-9 if slo.percentile else slo.exceeded_by(beyond / max(samples, needed))
    verdict = Verdict(samples, needed, beyond, certain_miss=bool(too_many) and beyond >= MIN_BEYOND)
    if samples < needed:
        return replace(verdict, note=f"it needs {needed} samples, and there are {samples}")
    if not math.isfinite(value) or not (value or slo.at_most):
        return replace(verdict, met=False, note=_AMONG_FAILED)
    return replace(verdict, met=not slo.exceeded_by(value), value=value)


def _percentile_verdict(slo: Slo, values: np.ndarray) -> Verdict:
    assert slo.percentile
    value = math.nan
    if len(values):  # the slowest tenth is the same calls, whether by TPOT or by interactivity
        value = percentile(values, slo.percentile) if slo.at_most else -percentile(-values, 100 - slo.percentile)
    return _verdict(slo, value, len(values), int(slo.exceeded_by(values).sum()), samples_needed(slo.percentile))


def _with_failures_noted(verdict: Verdict, failed: int) -> Verdict:
    """The summary's latencies leave failed calls out, so say why a rule's value may be worse than they are."""
    if not failed or verdict.note:
        return verdict
    return replace(verdict, note=f"counting {failed:,} that failed or did not finish as the slowest")


def _call_rule(calls: pd.DataFrame, slo: Slo, held_back_s: np.ndarray) -> Verdict:
    """A call whose figure is unknown supports no verdict: the rule must hold, or fail, whatever that figure was."""
    values = _call_values(calls, slo.metric)
    known = np.append(values.dropna().to_numpy(float), held_back_s)
    verdict = _percentile_verdict(slo, known)
    unknown = calls["hidden_tokens"] == Hidden.UNTIMED
    if slo.metric != "ttft":
        unknown |= calls["output_tokens"].isna()
    unknown_calls = calls[unknown & values.isna()]
    if unknown_calls.empty:
        return _with_failures_noted(verdict, int((values == (np.inf if slo.at_most else 0)).sum()))
    # No first token comes later than the end of its call.
    best = np.full(len(unknown_calls), 0.0 if slo.at_most else 1e18)
    worst = np.full(len(unknown_calls), np.inf if slo.at_most else 0.0)
    if slo.metric == "ttft":
        worst = (unknown_calls["duration_s"] + unknown_calls["retry_s"]).to_numpy(float)
    at_best, at_worst = (_percentile_verdict(slo, np.append(known, each)) for each in (best, worst))
    why = latency.HIDDEN_BY_PARSER if slo.metric == "ttft" else latency.why_no_tpot(unknown_calls)
    note = f"{len(unknown_calls):,} calls have no {'TTFT' if slo.metric == 'ttft' else 'TPOT'}, since {why}"
    if at_best.met is not None and at_best.met == at_worst.met:
        return replace(at_best, value=verdict.value, note=note)
    return replace(at_best, met=None, value=None, needed=None, note=note)


def _span_rule(calls: pd.DataFrame, slo: Slo, window: Window) -> Verdict:
    """Turns and sessions that were still open count as at least that long, as in the summary."""
    assert slo.percentile
    spans = latency.spans(calls, slo.metric)
    ended = spans["finished"] | spans["failed"]
    ended_s = (spans["end_s"] - spans["start_s"]).where(~spans["failed"], np.inf)[ended].to_numpy(float)
    open_for_s = latency.open_for_s(spans[~ended], window).to_numpy(float)
    overdue = int(slo.exceeded_by(open_for_s).sum())
    beyond, needed = int(slo.exceeded_by(ended_s).sum()) + overdue, samples_needed(slo.percentile)
    value = censored_percentile(ended_s, open_for_s, slo.percentile)
    verdict = _verdict(slo, math.inf if value is None else value, len(ended_s) + overdue, beyond, needed)
    verdict = replace(verdict, certain_miss=verdict.certain_miss and beyond > slo.allowed_share * len(spans))
    if verdict.met is False and verdict.value is None and not verdict.certain_miss and not overdue:
        return replace(verdict, met=None, note="too many were still open, and within the limit, when the run ended")
    return _with_failures_noted(verdict, int(spans["failed"].sum()))


def _hit_rate(calls: pd.DataFrame, slo: Slo) -> Verdict:
    good = calls[calls["outcome"] == OK]
    if good["cached_tokens"].isna().any():
        return Verdict(len(good), None, note="some calls have no usable count of cached tokens")
    value = good["cached_tokens"].sum() / max(1, good["prompt_tokens"].sum())
    verdict = Verdict(len(good), _MIN_HIT_RATE_CALLS)
    if len(good) < _MIN_HIT_RATE_CALLS:
        return replace(verdict, note=f"it needs {_MIN_HIT_RATE_CALLS} samples, and there are {len(good)}")
    return replace(verdict, met=not slo.exceeded_by(value), value=value)


def _by_samples(calls: pd.DataFrame, slo: Slo, window: Window, stalls: list[Stall]) -> Verdict:
    last = _last_attempts(calls)
    if slo.metric == "hit_rate":
        return _hit_rate(last, slo)
    if slo.metric == "errors":
        failed, needed = int((last["outcome"] != OK).sum()), math.ceil(1 / (slo.limit or 0.01) - 1e-9)
        return _verdict(slo, failed / max(1, len(last)), len(last), failed, needed)
    if slo.metric in _OF_SPANS:
        return _span_rule(calls, slo, window)
    held = held_back(stalls if slo.metric == "ttft" else [], calls, window)
    return _call_rule(last, slo, np.append(held.answered_s, np.full(len(held.unanswered_s), np.inf)))


def _rule(calls: pd.DataFrame, slo: Slo, window: Window, stalls: list[Stall]) -> Verdict:
    """A rule is also missed where stalls alone fill more of the window than the share of calls that it allows."""
    verdict = _by_samples(calls, slo, window, stalls)
    if slo.metric == "hit_rate":
        return verdict
    # A stall that ended is an error for nobody, and breaks a limit on a wait only where it is longer than that.
    harmless_s = {"errors": math.inf, "tpot": 0.0, "interactivity": 0.0}.get(slo.metric, slo.limit)
    if stalled_share(stalls, window, harmless_s) <= slo.allowed_share or (slo.metric == "ttft" and verdict.met):
        return verdict
    note = f"stalls took {stalled_share(stalls, window):.0%} of the window, which alone is more than it allows"
    value = verdict.value if verdict.met is False else None
    return replace(verdict, met=False, certain_miss=True, stalled=True, value=value, note=note)


def _of(calls: pd.DataFrame, slo: Slo) -> pd.DataFrame:
    return calls[calls["workload"] == slo.kind] if slo.kind else calls


def _misses_limit(calls: pd.DataFrame, slo: Slo) -> pd.Series:
    """For goodput. A reply that came in one chunk kept nobody waiting between tokens."""
    return slo.exceeded_by(_call_values(calls, slo.metric))


def _cannot_be_judged(calls: pd.DataFrame, slo: Slo) -> pd.Series:
    """For goodput: the calls that lack the figure, and may have been on either side of the limit."""
    if slo.metric == "ttft":
        return calls["ttft_s"].isna() & slo.exceeded_by(calls["duration_s"] + calls["retry_s"])
    return (calls["hidden_tokens"] == Hidden.UNTIMED) | calls["output_tokens"].isna()


def _held_back_misses(calls: pd.DataFrame, slos: list[Slo], window: Window, stalls: list[Stall]) -> int:
    """How many of the calls that stalls held back would have missed a limit."""
    held = held_back(stalls, calls, window)
    limit_s = min((slo.limit for slo in slos if slo.metric == "ttft"), default=math.inf)
    return len(held.unanswered_s) + int((held.answered_s > limit_s).sum())


def _sessions(calls: pd.DataFrame, last: pd.DataFrame, met: pd.Series, slos: list[Slo]) -> dict[str, Any]:
    """Of the sessions that began and ended in the run, those in which every call and turn kept every limit."""
    spans = latency.spans(calls, "session")
    whole, missed = set(spans.index.get_level_values(0)[spans["finished"]]), set(last["session"][~met])
    for slo in (slo for slo in slos if slo.metric in _OF_SPANS):
        each = latency.spans(_of(calls, slo), slo.metric)
        missed |= set(each.index.get_level_values(0)[each["end_s"] - each["start_s"] > slo.limit])
    return {"count": len(whole), "met_share": ratio(len(whole - missed), len(whole), "no whole session was played")}


def judge(calls: pd.DataFrame, slos: list[Slo], window: Window, stalls: Sequence[Stall] = ()) -> dict[str, Any] | None:
    if not slos:
        return None
    rules = [
        {"slo": slo.text, "metric": slo.metric, "unit": slo.unit}
        | asdict(_rule(_of(calls, slo), slo, window, [*stalls]))
        for slo in slos
    ]
    verdicts, last = [rule["met"] for rule in rules], _last_attempts(calls)
    met = last["outcome"] == OK
    undecided = pd.Series(False, last.index)
    for slo in (slo for slo in slos if slo.metric in _OF_CALLS):
        met &= ~_misses_limit(_of(last, slo), slo).reindex(last.index, fill_value=False)
        undecided |= _cannot_be_judged(_of(last, slo), slo).reindex(last.index, fill_value=False)
    tokens, seconds = (
        last["output_tokens"][met & (last["start_s"] <= window.loaded_s)],
        window.loaded_s - window.start_s,
    )
    output = Unknown(no_usage(last)) if tokens.isna().any() else tokens.sum()
    offered = len(last) + _held_back_misses(calls, slos, window, [*stalls])
    goodput = {
        "calls_per_s": ratio(len(tokens), seconds, "the measured window is empty"),
        "output_tokens_per_s": ratio(output, seconds, "the measured window is empty"),
        "call_share": ratio(met.sum(), offered, "no call was measured"),
    }
    sessions = _sessions(calls, last, met, slos)
    if count := int((met & undecided).sum()):
        unknown = Unknown(f"{count:,} calls lack the figure that a limit is on")
        goodput = unknown.each(*goodput)
        sessions["met_share"] = unknown
    overall = False if False in verdicts else Unknown("an SLO has too few samples") if None in verdicts else True
    return {"met": overall, "rules": rules, "goodput": goodput, "sessions": sessions}
