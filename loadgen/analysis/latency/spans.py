"""Turns and sessions as spans of time.

Each table has a row for every one that began in the window, indexed by session and turn. `start_s` is when its first
call was due, and `end_s` when it was last heard of. `failed`, `cancelled` and `finished` say how it ended.
"""

import pandas as pd

from loadgen.analysis.window import Window, ends
from loadgen.protocols.outcome import NOT_FAILED, Outcome
from loadgen.workload.session import MAIN


def _spans(
    calls: pd.DataFrame, turn: pd.Series | int, opens: pd.Series, closes: pd.Series, timed: pd.Series
) -> pd.DataFrame:
    """The masks give the calls that open a span, those that close it, and those whose ends count."""
    table = pd.DataFrame(
        {
            "session": calls["session"],
            "turn": turn,
            "start_s": calls["due_s"].where(opens & calls["measured"]),
            "end_s": ends(calls).where(timed),
            "closed": closes,
            "cancelled": (calls["outcome"] == Outcome.CANCELLED) & timed,
            "failed": ~calls["outcome"].isin(NOT_FAILED) & ~calls["retried"],
        }
    )
    spans = table.groupby(["session", "turn"], sort=False).max().dropna(subset="start_s")
    return spans.assign(finished=spans["closed"] & ~spans["cancelled"])


def turn_spans(calls: pd.DataFrame) -> pd.DataFrame:
    """A turn ends with its main agent's last reply, even if a subagent runs on."""
    main = calls["agent"] == MAIN
    return _spans(calls, calls["turn"], opens=calls["starts_turn"], closes=calls["ends_turn"], timed=main)


def session_spans(calls: pd.DataFrame) -> pd.DataFrame:
    opens = calls["starts_turn"] & (calls["call"] == 0)
    closes = calls["last"] & (calls["agent"] == MAIN)
    return _spans(calls, 0, opens, closes, timed=pd.Series(True, calls.index))


def durations_s(spans: pd.DataFrame) -> pd.Series:
    return spans["end_s"] - spans["start_s"]


def open_for_s(unfinished: pd.DataFrame, window: Window) -> pd.Series:
    """How long each had run when we last knew it to be running."""
    return unfinished["end_s"].clip(lower=window.end_s) - unfinished["start_s"]
