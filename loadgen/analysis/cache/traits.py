"""Detecting two prefix cache misses that happen by design, from how far the hits of follow-up calls reach.

EAGLE and MTP recompute the last matched block, and some chat templates drop the reasoning of earlier turns. Throughout,
`earlier` holds the row of the call that each call shares a prefix with, or -1.
"""

import numpy as np
import pandas as pd

from loadgen.analysis.cache.hit_rate import TEMPLATE_SLACK
from loadgen.protocols.outcome import Outcome
from loadgen.store.call import WaitKind

TEMPLATE_REWRITE = "template"
_LEAST_CALLS = 3
_MOST = 0.8  # of the calls that could show a trait, the share that must


def _stayed(calls: pd.DataFrame, earlier: np.ndarray) -> pd.Series:
    """A mask of the good calls that extended an earlier prompt unchanged, on the same replica, and had a hit."""
    replicas = calls["replica"].fillna("").to_numpy()
    followed = pd.Series((earlier >= 0) & (replicas == replicas[earlier]), calls.index)
    return (calls["outcome"] == Outcome.OK) & calls["rewrite"].isna() & (calls["cached_tokens"] > 0) & followed


def recomputes_last_block(calls: pd.DataFrame, earlier: np.ndarray, block: int) -> bool:
    """EAGLE and MTP drop the last block that matched, so no hit comes within a block of all that was sent."""
    follow_ups = calls[_stayed(calls, earlier) & (calls["wait_kind"] == WaitKind.TOOL)]
    short_of_reply = follow_ups["shared_tokens"] + follow_ups["shared_reply_tokens"] - follow_ups["cached_tokens"]
    short_of_prompt = follow_ups["shared_tokens"] - follow_ups["cached_tokens"]
    near = short_of_prompt < 2 * block + TEMPLATE_SLACK
    # If hits never reach into the previous reply, measure the shortfall from the end of the previous prompt.
    replies_match = (short_of_prompt[near] < -TEMPLATE_SLACK).any()
    short = (short_of_reply if replies_match else short_of_prompt)[near]
    return bool(len(short) >= 2 * _LEAST_CALLS and (short >= block).mean() > _MOST)


def _last_turn_start(calls: pd.DataFrame, earlier: np.ndarray) -> pd.Series:
    """For each call, the prompt tokens at the start of its earlier call's turn. NaN if we did not send that start."""
    opening = calls["prompt_tokens"].where(calls["starts_turn"])
    turn_start = opening.groupby([calls["session"], calls["agent"], calls["turn"]], sort=False).transform("max")
    return pd.Series(np.where(earlier >= 0, turn_start.to_numpy()[earlier], np.nan), calls.index)


def drops_reasoning(calls: pd.DataFrame, earlier: np.ndarray, lost_block: int) -> bool:
    """Whether the chat template drops earlier reasoning, as Qwen3's does.

    Once a user message follows, such a template renders the previous turn's replies differently, so hits end where that
    turn began. Eviction also cuts a prefix short, but not at that same place every time. `lost_block` is the tokens
    that a hit may lose to block boundaries.
    """
    slack = lost_block + TEMPLATE_SLACK
    boundary = _last_turn_start(calls, earlier)
    informative = _stayed(calls, earlier) & calls["starts_turn"] & (calls["shared_tokens"] - boundary > 2 * slack)
    beyond = (calls["cached_tokens"] - boundary)[informative]
    reached = beyond[beyond > -slack]
    return bool(len(reached) >= _LEAST_CALLS - 1 and (reached <= TEMPLATE_SLACK).mean() > _MOST)


def with_template_rewrites(calls: pd.DataFrame, earlier: np.ndarray) -> pd.DataFrame:
    """The calls, corrected for a template that drops reasoning.

    The first call of a turn then shares its prefix only up to the start of the previous turn.
    """
    boundary = _last_turn_start(calls, earlier)
    # If a session began midway through a turn, take the end of a hit past the system prompt and tools as that start.
    boundary = boundary.fillna(calls["cached_tokens"].where(calls["cached_tokens"] > calls["prefix_tokens"]))
    rewritten = calls["starts_turn"] & calls["rewrite"].isna() & (earlier >= 0) & boundary.notna()
    return calls.assign(
        shared_tokens=calls["shared_tokens"].mask(rewritten, np.minimum(boundary, calls["shared_tokens"])),
        shared_reply_tokens=calls["shared_reply_tokens"].mask(rewritten, 0),
        rewrite=calls["rewrite"].mask(rewritten, TEMPLATE_REWRITE),
    )
