"""A mirror's allowance for replies. The primary cached each as it wrote it, and the shadow must prefill it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from loadgen.analysis.comparison.trial import Trial

_SLACK_TOKENS = 64  # a block, and the template around a reply
_MIN_CALLS_FOR_COST = 30
_SAME_STEP_S = 0.002


def _token_cost_s(calls: pd.DataFrame) -> pd.Series:
    """What a token of each call's prefill took, by a fit of TTFT that leaves out the calls that also queued."""
    known = calls[np.isfinite(calls["ttft"]) & calls["cached"].notna()]
    if len(known) < _MIN_CALLS_FOR_COST:
        return pd.Series(0.0, calls.index)
    computed = (known["prompt"] - known["cached"]).to_numpy()
    terms = np.c_[np.ones(len(known)), computed / 1e3, computed * known["prompt"] / 1e8]
    ttft_s, kept = known["ttft"].to_numpy(), np.ones(len(known), bool)
    for _ in range(3):
        costs = scipy.optimize.nnls(terms[kept], ttft_s[kept])[0]
        kept = (residuals := ttft_s - terms @ costs) <= np.quantile(residuals, 0.75)
    return (costs[1] / 1e3 + costs[2] * calls["prompt"] / 1e8).fillna(0)


def _felt_s(calls: pd.DataFrame, own_s: pd.Series, replicas: int) -> tuple[pd.Series, pd.Series]:
    """Of its replica's needless prefill, what fell in each call's wait, and what fell while it decoded."""
    names = calls["replica"].fillna("")
    waiting, decoding, share = own_s * 0.0, own_s * 0.0, min(1.0, names.nunique() / replicas)
    for _, group in calls[np.isfinite(calls["ttft"])].groupby(names):
        start_s, own = group["start_s"], own_s[group.index]
        order = np.argsort(first_s := (start_s + group["ttft"]).to_numpy())
        edges = (start_s, first_s + _SAME_STEP_S, start_s + group["duration_s"] + _SAME_STEP_S)
        began, first, ended = (np.r_[0, own.iloc[order].cumsum()][np.searchsorted(first_s[order], at)] for at in edges)
        waiting[group.index], decoding[group.index] = own + (first - began - own) * share, (ended - first) * share
    return waiting, decoding


def paired(primary: Trial, shadow: Trial, replicas: int) -> tuple[Trial, Trial, dict[str, float]]:
    """The calls that both measured, with the shadow credited. `queueing` bounds what longer queues may still add."""
    every = primary.calls.sort_index()
    last = every.groupby(level=[0, 1])[["prompt", "output"]].shift()
    base = every[every.index.isin(shadow.calls.index)].copy()
    new, last = shadow.calls.reindex(base.index), last.reindex(base.index)
    beyond = np.minimum(base["cached"] - new["cached"], base["cached"] - last["prompt"] + _SLACK_TOKENS)
    credit = pd.Series(np.minimum(beyond, last["output"] + _SLACK_TOKENS)).clip(lower=0).fillna(0)
    credit = credit.where(base["cached"] > last["prompt"], 0)  # else the primary did not have the reply either
    cost_s = _token_cost_s(new)
    waiting_s, decoding_s = _felt_s(new, credit * cost_s, replicas)
    capacity_s = replicas * max(1e-9, new["start_s"].max() - new["start_s"].min())
    busy, needless = ((new["prompt"] - new["cached"]) * cost_s).sum() / capacity_s, (credit * cost_s).sum() / capacity_s
    waiting_s, slowed_s = waiting_s.clip(upper=new["ttft"] / 2), (decoding_s / (new["output"] - 1)).fillna(0)
    tpot_s = new["tpot"] - slowed_s.clip(upper=new["tpot"] / 2).replace(np.inf, 0)
    new = new.assign(cached=new["cached"] + credit, ttft=new["ttft"] - waiting_s, tpot=tpot_s)
    uncounted = (base["tpot"].isna() | new["tpot"].isna()) & (base["output"].isna() | new["output"].isna())
    for calls in (base, new):
        calls["tpot"] = calls["tpot"].where(~uncounted | np.isinf(calls["tpot"]), calls["gap"])
    allowed = {"reply_tokens": credit.sum(), "ttft_s": waiting_s.mean(), "tpot_from_chunks": uncounted.sum()}
    allowed["queueing"] = 1 + np.nan_to_num(needless / max(0.05, 1 - busy))
    return replace(primary, calls=base), replace(shadow, calls=new), allowed
