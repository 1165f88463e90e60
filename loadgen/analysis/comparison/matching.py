"""Putting the rows of all trials into one table for each arm, so that a session can be resampled in both at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.comparison.arms import BothArms
from loadgen.analysis.comparison.trial import Measurements

MeasuredPairs = Sequence[BothArms[Measurements]]


@dataclass(frozen=True)
class Matched:
    rows: BothArms[pd.DataFrame]  # with a `session` column, which numbers the sessions alike in both
    pair_of_session: np.ndarray  # by that number, which pair of trials it ran in

    @property
    def sessions(self) -> int:
        return len(self.pair_of_session)


def _numbered(rows: pd.DataFrame, sessions: pd.Index, first_number: int) -> pd.DataFrame:
    numbers = first_number + sessions.get_indexer(rows.index.get_level_values(0))
    return rows.reset_index(drop=True).assign(session=numbers)


def _match(tables: list[BothArms[pd.DataFrame]], only_common: bool) -> Matched:
    """The first level of each table's index is the session."""
    base_parts = []
    new_parts = []
    pair_of_session: list[int] = []
    for pair_number, pair in enumerate(tables):
        base = pair.base[pair.base.index.isin(pair.new.index)] if only_common else pair.base
        new = pair.new[pair.new.index.isin(pair.base.index)] if only_common else pair.new
        sessions = base.index.get_level_values(0).append(new.index.get_level_values(0)).unique()
        base_parts.append(_numbered(base, sessions, len(pair_of_session)))
        new_parts.append(_numbered(new, sessions, len(pair_of_session)))
        pair_of_session += [pair_number] * len(sessions)
    return Matched(BothArms(pd.concat(base_parts), pd.concat(new_parts)), np.array(pair_of_session, int))


def match_calls(pairs: MeasuredPairs, *, only_common: bool) -> Matched:
    """With `only_common`, just the calls that both arms were due to make: in a closed loop the faster gets further."""
    return _match([BothArms(pair.base.calls, pair.new.calls) for pair in pairs], only_common)


def match_turns(pairs: MeasuredPairs, *, only_common: bool) -> Matched:
    return _match([BothArms(pair.base.turns, pair.new.turns) for pair in pairs], only_common)
