"""Latency of calls, turns and sessions."""

from typing import Any

import pandas as pd

from loadgen.analysis.figures import censored_spread, ratio, spread
from loadgen.analysis.window import Window, ends
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.workload.session import MAIN


def spans(calls: pd.DataFrame, of: str) -> pd.DataFrame:
    """Each turn or session that began in the window: when it was due and last heard of, and how it ended."""
    main, turn = calls["agent"] == MAIN, of == "turn"
    opens = calls["starts_turn"] & (turn or calls["call"] == 0)
    table = pd.DataFrame(
        {
            "session": calls["session"],
            "turn": calls["turn"] if turn else 0,
            "start_s": calls["due_s"].where(opens & calls["measured"]),
            "end_s": ends(calls).where(main | (not turn)),
            "closed": calls["ends_turn"] if turn else calls["last"] & main,
            "cancelled": (calls["outcome"] == CANCELLED) & (main | (not turn)),
            "failed": ~calls["outcome"].isin([OK, CANCELLED]) & ~calls["retried"],
        }
    )
    groups = table.groupby(["session", "turn"], sort=False).max().dropna(subset="start_s")
    return groups.assign(finished=groups["closed"] & ~groups["cancelled"])


def _durations(calls: pd.DataFrame, of: str, window: Window) -> dict[str, Any]:
    """One with a failed call has no latency: it is counted apart, since failing fast would pass for speed."""
    groups = spans(calls, of)
    sound = groups[~groups["failed"]]
    done, unfinished = sound[sound["finished"]], sound[~sound["finished"]]
    open_for = unfinished["end_s"].clip(lower=window.end_s) - unfinished["start_s"]
    figures = censored_spread((done["end_s"] - done["start_s"]).to_numpy(float), open_for.to_numpy(float))
    return figures | {"failed": len(groups) - len(sound)}


def lateness_s(calls: pd.DataFrame) -> pd.Series:
    """How long after its due time each call was sent, leaving out the time to connect."""
    return (calls["start_s"] - calls["connect_s"].fillna(0) - calls["due_s"]).clip(lower=0).where(~calls["resent"])


def latency(calls: pd.DataFrame, window: Window) -> dict[str, Any]:
    good = calls["measured"] & (calls["outcome"] == OK)
    cut = calls["measured"] & calls["outcome"].isin([CANCELLED, "timeout", "abandoned"])
    first_s, whole_s, late_s = calls["ttft_s"], calls["duration_s"], (calls["start_s"] - calls["due_s"]).clip(lower=0)
    return {
        "ttft_s": censored_spread(first_s[good | cut].dropna().to_numpy(), whole_s[cut & first_s.isna()].to_numpy()),
        "ttft_from_due_s": censored_spread(
            (first_s + late_s)[good | cut].dropna().to_numpy(), (whole_s + late_s)[cut & first_s.isna()].to_numpy()
        ),
        "tpot_s": spread(calls["tpot_s"][good]),
        "interactivity": spread(1 / calls["tpot_s"][good], (1, 5, 10, 50)),
        "duration_s": censored_spread(whole_s[good].to_numpy(), whole_s[cut].to_numpy()),
        "connect_s": spread(calls["connect_s"][calls["measured"]]),
        "turn_s": _durations(calls, "turn", window),
        "session_s": _durations(calls, "session", window),
    }


def outcomes(calls: pd.DataFrame) -> dict[str, Any]:
    measured = calls.loc[calls["measured"], ["outcome", "error", "agent"]]
    failed = measured[~measured["outcome"].isin([OK, CANCELLED])]
    return {
        "total": len(measured),
        "ok": (measured["outcome"] == OK).sum(),
        "failed": len(failed),
        "cancelled": (measured["outcome"] == CANCELLED).sum(),
        "by_subagents": (measured["agent"] != MAIN).sum(),
        "failures": {
            kind: {"count": len(group), "message": group["error"].fillna("").mode().iloc[0]}
            for kind, group in failed.groupby("outcome")
        },
    }


def retries(calls: pd.DataFrame) -> dict[str, Any]:
    attempts = calls["attempt"][calls["measured"]]
    per_call = ratio(len(attempts), (attempts == 0).sum(), "no call was measured")
    return {"attempts_per_call": per_call, "count": (attempts > 0).sum()}
