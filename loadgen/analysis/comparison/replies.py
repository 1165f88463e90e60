"""A mirror's allowance for replies.

A session's next prompt holds the primary's last reply. The primary cached that as it wrote it, and the shadow, which
wrote another, must prefill it. No real deployment would, so the shadow is credited with those tokens and their time.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy

from loadgen.analysis.comparison.arms import BothArms
from loadgen.analysis.comparison.result import ReplyAllowance
from loadgen.analysis.comparison.trial import Pair, Trial
from loadgen.analysis.stats.percentiles import interpolated_percentile

_SLACK_TOKENS = 64  # a block, and the template around a reply
_MIN_CALLS_FOR_COST = 30
_FIT_ROUNDS = 3
_FITTED_PERCENTILE = 75  # the calls further above the fit than this are taken to have queued
_TOKENS_SCALE = 1e3  # these two bring the terms of the fit to like sizes
_ATTENTION_SCALE = 1e8
_SAME_STEP_S = 0.002  # first tokens this close together came from one engine step
_MIN_IDLE_SHARE = 0.05


@dataclass(frozen=True)
class CreditedPair:
    pair: Pair  # with only the calls that both sides measured, and the shadow's figures credited
    allowance: ReplyAllowance


@dataclass(frozen=True)
class _Delay:
    """By call, the seconds of reply prefill on its replica that held it up."""

    before_first_token_s: pd.Series
    while_decoding_s: pd.Series


def _reply_tokens(primary: pd.DataFrame, shadow: pd.DataFrame, previous: pd.DataFrame) -> pd.Series:
    """By call, the tokens of the previous call's reply that only the primary had cached."""
    only_on_primary = primary["cached"] - shadow["cached"]
    beyond_previous_prompt = primary["cached"] - previous["prompt"] + _SLACK_TOKENS
    whole_reply = previous["output"] + _SLACK_TOKENS
    tokens = pd.Series(np.minimum(np.minimum(only_on_primary, beyond_previous_prompt), whole_reply))
    primary_had_the_reply = primary["cached"] > previous["prompt"]
    return tokens.clip(lower=0).fillna(0).where(primary_had_the_reply, 0)


def _prefill_s_per_token(calls: pd.DataFrame) -> pd.Series:
    """What a token of each call's prefill took, by a fit of TTFT that leaves out the calls that also queued."""
    usable = calls[np.isfinite(calls["ttft"]) & calls["cached"].notna()]
    if len(usable) < _MIN_CALLS_FOR_COST:
        return pd.Series(0.0, calls.index)
    computed = (usable["prompt"] - usable["cached"]).to_numpy()
    terms = np.c_[np.ones(len(usable)), computed / _TOKENS_SCALE, computed * usable["prompt"] / _ATTENTION_SCALE]
    ttft_s = usable["ttft"].to_numpy()
    fitted = np.ones(len(usable), bool)
    for _ in range(_FIT_ROUNDS):
        costs = scipy.optimize.nnls(terms[fitted], ttft_s[fitted])[0]
        residuals = ttft_s - terms @ costs
        fitted = residuals <= interpolated_percentile(residuals, _FITTED_PERCENTILE)
    _, token_cost, attention_cost = costs
    return pd.Series(token_cost / _TOKENS_SCALE + attention_cost * calls["prompt"] / _ATTENTION_SCALE).fillna(0)


def _delay(calls: pd.DataFrame, reply_prefill_s: pd.Series, replicas: int) -> _Delay:
    """A call's reply prefill is taken to happen at its first token."""
    replica_names = calls["replica"].fillna("")
    # Where the calls do not name all the replicas, those of one name are spread over several.
    same_replica_share = min(1.0, replica_names.nunique() / replicas)
    before_first_token_s = reply_prefill_s * 0.0
    while_decoding_s = reply_prefill_s * 0.0
    for _, group in calls[np.isfinite(calls["ttft"])].groupby(replica_names):
        own_s = reply_prefill_s[group.index]
        first_token_s = (group["start_s"] + group["ttft"]).to_numpy()
        end_s = group["start_s"] + group["duration_s"]
        order = np.argsort(first_token_s)
        prefilled_at_s = first_token_s[order]
        running_total_s = np.r_[0, own_s.iloc[order].cumsum()]
        by_start_s = running_total_s[np.searchsorted(prefilled_at_s, group["start_s"])]
        by_first_token_s = running_total_s[np.searchsorted(prefilled_at_s, first_token_s + _SAME_STEP_S)]
        by_end_s = running_total_s[np.searchsorted(prefilled_at_s, end_s + _SAME_STEP_S)]
        before_first_token_s[group.index] = own_s + (by_first_token_s - by_start_s - own_s) * same_replica_share
        while_decoding_s[group.index] = (by_end_s - by_first_token_s) * same_replica_share
    return _Delay(before_first_token_s, while_decoding_s)


def _queueing(calls: pd.DataFrame, reply_tokens: pd.Series, token_s: pd.Series, replicas: int) -> float:
    """How many times longer a queue may be for the replies' prefill: it grows as the idle time shrinks."""
    replica_seconds = replicas * max(1e-9, calls["start_s"].max() - calls["start_s"].min())
    busy_share = ((calls["prompt"] - calls["cached"]) * token_s).sum() / replica_seconds
    reply_share = (reply_tokens * token_s).sum() / replica_seconds
    return float(1 + np.nan_to_num(reply_share / max(_MIN_IDLE_SHARE, 1 - busy_share)))


def _lacks_usage(primary: pd.DataFrame, shadow: pd.DataFrame) -> pd.Series:
    """The calls that have no TPOT on a side because their tokens were not counted."""
    no_tpot = primary["tpot"].isna() | shadow["tpot"].isna()
    no_count = primary["output"].isna() | shadow["output"].isna()
    return no_tpot & no_count


def _with_tpot_from_chunks(calls: pd.DataFrame, chosen: pd.Series) -> pd.DataFrame:
    failed = np.isinf(calls["tpot"])
    return calls.assign(tpot=calls["tpot"].where(~chosen | failed, calls["chunk_gap"]))


def credit_replies(primary: Trial, shadow: Trial, shadow_replicas: int) -> CreditedPair:
    """No call is credited with more than half of its TTFT or TPOT."""
    all_primary = primary.calls.sort_index()
    base = all_primary[all_primary.index.isin(shadow.calls.index)]
    new = shadow.calls.reindex(base.index)
    previous = all_primary.groupby(level=[0, 1])[["prompt", "output"]].shift().reindex(base.index)

    reply_tokens = _reply_tokens(base, new, previous)
    token_s = _prefill_s_per_token(new)
    delay = _delay(new, reply_tokens * token_s, shadow_replicas)
    ttft_credit_s = delay.before_first_token_s.clip(upper=new["ttft"] / 2)
    delay_per_token_s = (delay.while_decoding_s / (new["output"] - 1)).fillna(0)
    tpot_credit_s = delay_per_token_s.clip(upper=new["tpot"] / 2).replace(np.inf, 0)
    credited = new.assign(
        cached=new["cached"] + reply_tokens, ttft=new["ttft"] - ttft_credit_s, tpot=new["tpot"] - tpot_credit_s
    )

    no_usage = _lacks_usage(base, credited)
    pair = BothArms(
        replace(primary, calls=_with_tpot_from_chunks(base, no_usage)),
        replace(shadow, calls=_with_tpot_from_chunks(credited, no_usage)),
    )
    allowance = ReplyAllowance(
        reply_tokens=reply_tokens.sum(),
        ttft_s=ttft_credit_s.mean(),
        tpot_from_chunks=no_usage.sum(),
        queueing=_queueing(new, reply_tokens, token_s, shadow_replicas),
    )
    return CreditedPair(pair, allowance)
