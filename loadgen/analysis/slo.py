"""Whether a run met its SLOs, and its goodput. A call that failed or did not finish misses every limit."""

import math
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis import latency
from loadgen.analysis.figures import MIN_BEYOND, Unknown, ratio
from loadgen.analysis.window import Window
from loadgen.protocols.outcome import OK
from loadgen.slo import Slo

_OF_CALLS, _OF_SPANS = ("ttft", "tpot", "interactivity"), ("turn", "session")
_MIN_HIT_RATE_CALLS = 20


def _last_attempts(calls: pd.DataFrame) -> pd.DataFrame:
    measured = calls[calls["measured"]]
    return (
        measured.drop_duplicates(["session", "agent", "call"], keep="last") if measured["retried"].any() else measured
    )


def _call_values(calls: pd.DataFrame, metric: str) -> pd.Series:
    """TTFT counts from the first attempt. A reply in one chunk kept nobody waiting between tokens."""
    good = calls["outcome"] == OK
    if metric == "ttft":
        return (calls["ttft_s"].fillna(calls["duration_s"]) + calls["retry_s"]).where(good, np.inf)
    tpot_s = calls["tpot_s"].fillna(1e-9).where(good, np.inf)
    return tpot_s if metric == "tpot" else 1 / tpot_s


def _span_values(calls: pd.DataFrame, slo: Slo, window: Window) -> pd.Series:
    """Where the run's end cut some short of the limit, all that began so late are left out, quick ones too."""
    spans = latency.spans(calls, slo.metric)
    sound = spans["finished"] & ~spans["failed"]
    young = spans["start_s"] > window.end_s - slo.limit
    keep = ~young if (young & ~sound & ~spans["failed"]).any() else young | True
    return (spans["end_s"] - spans["start_s"]).where(sound, np.inf)[keep]


def _beyond(values: pd.Series, slo: Slo) -> pd.Series:
    return values > slo.limit if slo.at_most else values < slo.limit


def _verdict(slo: Slo, value: float, samples: int, beyond: int, needed: int) -> dict[str, Any]:
    """`certain_miss` holds where enough samples would have missed too, even if all the others had been good."""
    allowed = slo.allowed_share * max(samples, needed) + (1e-9 if slo.percentile else -1e-9)
    missed = beyond > max(allowed, 0)
    note = (
        "" if math.isfinite(value) and (value or slo.at_most) else "it falls among those that failed or did not finish"
    )
    counts = {"samples": samples, "needed": needed, "beyond": beyond, "certain_miss": missed and beyond >= MIN_BEYOND}
    if samples < needed:
        return counts | {"met": None, "value": None, "note": f"it needs {needed} samples, and there are {samples}"}
    return counts | {"met": not missed, "value": None if note else value, "note": note}


def _hit_rate(calls: pd.DataFrame, slo: Slo) -> dict[str, Any]:
    good = calls[calls["outcome"] == OK]
    value = good["cached_tokens"].sum() / max(1, good["prompt_tokens"].sum())
    counts = {"samples": len(good), "needed": _MIN_HIT_RATE_CALLS, "certain_miss": False, "met": None, "value": None}
    if good["cached_tokens"].isna().any():
        return counts | {"needed": None, "note": "the server does not report cached tokens for every call"}
    if len(good) < _MIN_HIT_RATE_CALLS:
        return counts | {"note": f"it needs {_MIN_HIT_RATE_CALLS} samples, and there are {len(good)}"}
    return counts | {"met": value >= slo.limit, "value": value, "note": ""}


def _rule(calls: pd.DataFrame, slo: Slo, window: Window) -> dict[str, Any]:
    last = _last_attempts(calls)
    if slo.metric == "hit_rate":
        return _hit_rate(last, slo)
    if slo.metric in ("tpot", "interactivity") and (last["output_tokens"].isna() & (last["outcome"] == OK)).any():
        unknown = dict.fromkeys(("met", "value", "needed")) | {"samples": 0, "certain_miss": False}
        return unknown | {"note": "the server reports no usage, so TPOT is not known"}
    if slo.percentile is None:
        failed, needed = int((last["outcome"] != OK).sum()), math.ceil(1 / (slo.limit or 0.01) - 1e-9)
        return _verdict(slo, failed / max(1, len(last)), len(last), failed, needed)
    values = (_span_values(calls, slo, window) if slo.metric in _OF_SPANS else _call_values(last, slo.metric)).dropna()
    ordered = np.sort(values.to_numpy(float))[:: 1 if slo.at_most else -1]
    value = ordered[max(0, math.ceil((1 - slo.allowed_share) * len(ordered) - 1e-9) - 1)] if len(ordered) else math.nan
    needed = math.ceil(MIN_BEYOND * 100 / min(slo.percentile, 100 - slo.percentile) - 1e-9)
    return _verdict(slo, value, len(values), int(_beyond(values, slo).sum()), needed)


def _of(calls: pd.DataFrame, slo: Slo) -> pd.DataFrame:
    return calls[calls["workload"] == slo.kind] if slo.kind else calls


def _sessions(calls: pd.DataFrame, last: pd.DataFrame, met: pd.Series, slos: list[Slo]) -> dict[str, Any]:
    """Of the sessions that began and ended in the run, those in which every call and turn kept every limit."""
    spans = latency.spans(calls, "session")
    whole, missed = set(spans.index.get_level_values(0)[spans["finished"]]), set(last["session"][~met])
    for slo in (slo for slo in slos if slo.metric in _OF_SPANS):
        each = latency.spans(_of(calls, slo), slo.metric)
        missed |= set(each.index.get_level_values(0)[each["end_s"] - each["start_s"] > slo.limit])
    return {"count": len(whole), "met_share": ratio(len(whole - missed), len(whole), "no whole session was played")}


def judge(calls: pd.DataFrame, slos: list[Slo], window: Window) -> dict[str, Any] | None:
    if not slos:
        return None
    rules = [{"slo": slo.text, "unit": slo.unit} | _rule(_of(calls, slo), slo, window) for slo in slos]
    verdicts, last = [rule["met"] for rule in rules], _last_attempts(calls)
    met = last["outcome"] == OK
    for slo in (slo for slo in slos if slo.metric in _OF_CALLS):
        met &= ~_beyond(_call_values(_of(last, slo), slo.metric), slo).reindex(last.index, fill_value=False)
    tokens, seconds = (
        last["output_tokens"][met & (last["start_s"] <= window.loaded_s)],
        window.loaded_s - window.start_s,
    )
    output = Unknown("the server reported no usage") if tokens.isna().any() else tokens.sum()
    goodput = {
        "calls_per_s": ratio(len(tokens), seconds, "the measured window is empty"),
        "output_tokens_per_s": ratio(output, seconds, "the measured window is empty"),
        "call_share": ratio(met.sum(), len(last), "no call was measured"),
    }
    overall = False if False in verdicts else Unknown("an SLO has too few samples") if None in verdicts else True
    return {"met": overall, "rules": rules, "goodput": goodput, "sessions": _sessions(calls, last, met, slos)}
