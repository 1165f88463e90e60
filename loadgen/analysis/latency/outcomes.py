"""How the measured calls ended, and how often they were tried again. Each attempt counts as a call."""

from dataclasses import dataclass

import pandas as pd

from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.protocols.outcome import NOT_FAILED, Outcome
from loadgen.workload.session import MAIN


@dataclass(frozen=True)
class Failure:
    count: int
    message: str  # the most common one


@dataclass(frozen=True)
class CallCounts:
    total: int
    ok: int
    failed: int
    cancelled: int  # still running when the run ended
    by_subagents: int  # of the total
    failures: dict[str, Failure]  # by `Outcome`


@dataclass(frozen=True)
class Retries:
    attempts_per_call: Figure
    count: int  # attempts after a call's first


def _failure(calls: pd.DataFrame) -> Failure:
    return Failure(count=len(calls), message=calls["error"].fillna("").mode().iloc[0])


def count_calls(calls: pd.DataFrame) -> CallCounts:
    measured = calls.loc[calls["measured"], ["outcome", "error", "agent"]]
    failed = measured[~measured["outcome"].isin(NOT_FAILED)]
    return CallCounts(
        total=len(measured),
        ok=int((measured["outcome"] == Outcome.OK).sum()),
        failed=len(failed),
        cancelled=int((measured["outcome"] == Outcome.CANCELLED).sum()),
        by_subagents=int((measured["agent"] != MAIN).sum()),
        failures={str(outcome): _failure(group) for outcome, group in failed.groupby("outcome")},
    )


def count_retries(calls: pd.DataFrame) -> Retries:
    attempts = calls["attempt"][calls["measured"]]
    first_attempts = int((attempts == 0).sum())
    return Retries(
        attempts_per_call=ratio(len(attempts), first_attempts, "no call was measured"),
        count=int((attempts > 0).sum()),
    )
