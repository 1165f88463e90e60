"""Two ways in which a sound cache misses by design, found from where the hits of follow-up calls end."""

import numpy as np
import pandas as pd

from loadgen.analysis.cache import TEMPLATE_SLACK
from loadgen.protocols.outcome import OK

TEMPLATE_REWRITE = "template"
_LEAST_CALLS = 3
_MOST = 0.8


def _stayed(calls: pd.DataFrame, earlier: np.ndarray) -> pd.Series:
    """The calls that went on from an earlier one, unchanged and on its replica."""
    replicas = calls["replica"].fillna("").to_numpy()
    followed = (earlier >= 0) & (replicas == replicas[earlier])
    return (calls["outcome"] == OK) & calls["rewrite"].isna() & (calls["cached_tokens"] > 0) & followed


def recomputes_last_block(calls: pd.DataFrame, earlier: np.ndarray, block: int) -> bool:
    """EAGLE and MTP drop the last block that matched, so no hit comes within a block of all that was sent."""
    follow_ups = calls[_stayed(calls, earlier) & (calls["wait_kind"] == "tool")]
    short_of_reply = follow_ups["shared_tokens"] + follow_ups["shared_reply_tokens"] - follow_ups["cached_tokens"]
    short_of_prompt = follow_ups["shared_tokens"] - follow_ups["cached_tokens"]
    near = short_of_prompt < 2 * block + TEMPLATE_SLACK
    # Where replies do not match either, a whole block short of the prompt is what shows it.
    replies_match = (short_of_prompt[near] < -TEMPLATE_SLACK).any()
    short = (short_of_reply if replies_match else short_of_prompt)[near]
    return bool(len(short) >= 2 * _LEAST_CALLS and (short >= block).mean() > _MOST)


def _last_turn_start(calls: pd.DataFrame, earlier: np.ndarray) -> pd.Series:
    """The prompt of the call that opened the turn before each call's own, or NaN where we did not send it."""
    opening = calls["prompt_tokens"].where(calls["starts_turn"])
    turn_start = opening.groupby([calls["session"], calls["agent"], calls["turn"]], sort=False).transform("max")
    return pd.Series(np.where(earlier >= 0, turn_start.to_numpy()[earlier], np.nan), calls.index)


def drops_reasoning(calls: pd.DataFrame, earlier: np.ndarray, lost_block: int) -> bool:
    """After a user's message, such a template writes the last turn's replies anew, so hits end where that turn began.

    Eviction also takes the end of a prefix, but does not stop at that one place every time.
    """
    slack, boundary = lost_block + TEMPLATE_SLACK, _last_turn_start(calls, earlier)
    telling = _stayed(calls, earlier) & calls["starts_turn"] & (calls["shared_tokens"] - boundary > 2 * slack)
    beyond = (calls["cached_tokens"] - boundary)[telling]
    reached = beyond[beyond > -slack]
    return bool(len(reached) >= _LEAST_CALLS - 1 and (reached <= TEMPLATE_SLACK).mean() > _MOST)


def with_template_rewrites(calls: pd.DataFrame, earlier: np.ndarray) -> pd.DataFrame:
    """The calls, with each turn's opening sharing only what such a template leaves as it was."""
    boundary = _last_turn_start(calls, earlier)
    # In a session that was joined midway, a hit past the system prompt and tools is all that shows the place.
    boundary = boundary.fillna(calls["cached_tokens"].where(calls["cached_tokens"] > calls["prefix_tokens"]))
    rewritten = calls["starts_turn"] & calls["rewrite"].isna() & (earlier >= 0) & boundary.notna()
    return calls.assign(
        shared_tokens=calls["shared_tokens"].mask(rewritten, np.minimum(boundary, calls["shared_tokens"])),
        shared_reply_tokens=calls["shared_reply_tokens"].mask(rewritten, 0),
        rewrite=calls["rewrite"].mask(rewritten, TEMPLATE_REWRITE),
    )
