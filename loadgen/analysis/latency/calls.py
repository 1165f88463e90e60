"""Latency of calls, turns and sessions."""

from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.latency.stalls import HeldBack, Stall, held_back
from loadgen.analysis.stats.figures import PERCENTILES, censored_spread, ratio, spread, too_few
from loadgen.analysis.window import Window, ends, no_usage
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.protocols.timing import Hidden
from loadgen.store.records import Unknown
from loadgen.workload.session import MAIN

HIDDEN_BY_PARSER = "the server's tool parser hid the tokens, and nothing shows when the first one came"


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


def open_for_s(unfinished: pd.DataFrame, window: Window) -> pd.Series:
    """How long each of some `spans` had run when we last knew it to be running."""
    return unfinished["end_s"].clip(lower=window.end_s) - unfinished["start_s"]


def _durations(calls: pd.DataFrame, of: str, window: Window) -> dict[str, Any]:
    """One with a failed call has no latency: it is counted apart, since failing fast would pass for speed."""
    groups = spans(calls, of)
    sound = groups[~groups["failed"]]
    done, unfinished = sound[sound["finished"]], sound[~sound["finished"]]
    open_for = open_for_s(unfinished, window)
    figures = censored_spread((done["end_s"] - done["start_s"]).to_numpy(float), open_for.to_numpy(float))
    return figures | {"failed": len(groups) - len(sound)}


def lateness_s(calls: pd.DataFrame) -> pd.Series:
    """How long after its due time each call was sent, leaving out the time to connect."""
    return (calls["start_s"] - calls["connect_s"].fillna(0) - calls["due_s"]).clip(lower=0).where(~calls["resent"])


def _ttft(ended: np.ndarray, open_for: np.ndarray, held: HeldBack) -> dict[str, Any]:
    """Percentiles take in the calls that stalls held back. The count and the mean are of the calls that were sent."""
    figures = censored_spread(ended, open_for)
    if len(held):
        with_held = censored_spread(np.append(ended, held.answered_s), np.append(open_for, held.unanswered_s))
        figures |= {f"p{p}": with_held[f"p{p}"] for p in PERCENTILES}
    return figures | {"held_back": len(held)}


def _interactivity(tpot_s: pd.Series) -> dict[str, Any]:
    """Its p10 is one over TPOT's p90."""
    figures, slowest = spread(1 / tpot_s, ()), spread(tpot_s, (99, 95, 90, 50))
    for p in (1, 5, 10, 50):
        value = slowest[f"p{100 - p}"]
        figures[f"p{p}"] = too_few(figures["count"], p) or 1 / value
    return figures


def _untimed(calls: pd.DataFrame, figures: dict[str, Any], reason: str) -> dict[str, Any]:
    """Where no good call has a figure, the reason is worth more than a count of 0."""
    if figures["count"] or not len(calls):
        return figures
    return {name: Unknown(reason) if isinstance(value, Unknown) else value for name, value in figures.items()}


def why_no_tpot(good: pd.DataFrame) -> str:
    if (good["hidden_tokens"] == Hidden.UNTIMED).any():
        return HIDDEN_BY_PARSER
    return no_usage(good) if good["output_tokens"].isna().any() else "no reply came in more than one chunk"


def latency(calls: pd.DataFrame, window: Window, stalls: list[Stall]) -> dict[str, Any]:
    good = calls["measured"] & (calls["outcome"] == OK)
    cut = calls["measured"] & calls["outcome"].isin([CANCELLED, "timeout", "abandoned"])
    first_s, whole_s = calls["ttft_s"], calls["duration_s"]
    late_s = (calls["start_s"] - calls["due_s"]).clip(lower=0)
    answered, waiting = (good | cut) & first_s.notna(), cut & first_s.isna()
    held = held_back(stalls, calls, window)
    replies = calls.loc[good, ["hidden_tokens", "output_tokens", "usage_fault"]]
    ttft = _ttft(first_s[answered].to_numpy(), whole_s[waiting].to_numpy(), held)
    return {
        "ttft_s": _untimed(replies, ttft, HIDDEN_BY_PARSER),
        "ttft_from_due_s": _ttft((first_s + late_s)[answered].to_numpy(), (whole_s + late_s)[waiting].to_numpy(), held),
        "tpot_s": _untimed(replies, spread(calls["tpot_s"][good]), why_no_tpot(replies)),
        "interactivity": _untimed(replies, _interactivity(calls["tpot_s"][good]), why_no_tpot(replies)),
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
