"""Observed calls as evidence: each replica's go through an engine again, at their own times and with their hits.

A long record is sampled in stretches of consecutive calls. Those are judged: costs are fitted to their times. The calls
that lead up to a stretch or follow it are replayed too, but only as the load that it met.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from loadgen.twin.content import NO_CONTENT, Segment
from loadgen.twin.engine import Engine
from loadgen.twin.fitting.evidence import HELD_OUT_EVERY, Quantity, Samples
from loadgen.twin.fitting.observed import Observed
from loadgen.twin.request import Request
from loadgen.twin.settings import FleetSettings

MOST_CALLS = 600  # that are judged. A fit replays them about two hundred times
_STRETCHES = 6  # that a longer record is sampled in
_MOST_LEAD_CALLS = 300  # replayed before a stretch, so that it meets the engine as it was
_HELD_OUT_TOGETHER = 3  # neighbouring calls
_BURST_S = 0.25
_BURST_CALLS = 12  # within that time of each other
_LEAST_TPOT_TOKENS = 4
_LEAST_TIME_S = 1e-5  # a shorter one is a fault of the record


def run_through(settings: FleetSettings, requests: Iterable[Request]) -> None:
    """Each arrives at its `arrived_s`, and is filled in with what became of it."""
    engine = Engine(settings)
    for request in requests:
        engine.submit(request)
    now_s = engine.next_ready_s
    while now_s < math.inf:
        if span := engine.begin(now_s):
            now_s = span.end_s
            engine.finish()
        else:
            now_s = max(now_s, engine.next_ready_s)


def _in_engine_order(calls: pd.DataFrame) -> pd.DataFrame:
    """Like prompts that were sent together reach the engine in any order, and their first tokens show which it was."""
    arrived_s = calls["start_s"] + calls["gateway_s"].fillna(0)
    first_s = calls["start_s"] + calls["ttft_s"]
    computed = calls["prompt_tokens"] - calls["cached_tokens"]
    is_like_previous = (computed.diff().abs() <= 0.02 * computed + 4) & (calls["start_s"].diff() < _BURST_S / 10)
    burst = (~(is_like_previous & first_s.notna() & first_s.shift().notna())).cumsum()
    by_first_token = np.lexsort((first_s.fillna(0), burst))
    by_arrival = np.lexsort((arrived_s, burst))
    reordered_s = np.empty(len(calls))
    reordered_s[by_first_token] = arrived_s.to_numpy()[by_arrival]
    is_close = np.abs(reordered_s - arrived_s) < _BURST_S
    return calls.assign(arrived_s=np.where(is_close, reordered_s, arrived_s))


def _stretch(calls: pd.DataFrame, first: int, count: int) -> pd.DataFrame:
    """`count` calls of one replica, with those since it was last idle and those that they met. It adds these columns:

    - `judged`: it is one of the `count`, and whole
    - `found_it_idle`: no other call was in flight when it was sent
    - `starts_afresh`: the replay gives it an empty engine
    - `in_burst`: many others were sent at about the same moment
    - `arrived_s`: when it reached the engine
    """
    starts_s = calls["start_s"].to_numpy()
    busy_until_s = np.maximum.accumulate(starts_s + calls["duration_s"].to_numpy())
    lead = first
    while lead and busy_until_s[lead - 1] > starts_s[lead] and first - lead < _MOST_LEAD_CALLS:
        lead -= 1
    last = min(first + count, len(calls)) - 1
    end = min(int(np.searchsorted(starts_s, busy_until_s[last])), last + _MOST_LEAD_CALLS)
    places = np.arange(lead, max(end, last + 1))
    stretch = calls.iloc[places]
    found_it_idle = starts_s[places] >= np.append(-np.inf, busy_until_s)[places]
    judged = stretch["is_whole"] & (places >= first) & (places <= last)
    neighbours = np.searchsorted(starts_s, starts_s[places] + _BURST_S) - np.searchsorted(
        starts_s, starts_s[places] - _BURST_S
    )
    stretch = stretch.assign(
        judged=judged,
        found_it_idle=found_it_idle,
        starts_afresh=found_it_idle | (places == lead),
        in_burst=neighbours > _BURST_CALLS,
    )
    return _in_engine_order(stretch)


def _stretches_of(calls: pd.DataFrame, count: int, length: int) -> Iterator[pd.DataFrame]:
    """Of one record. One is around its longest prefill, which tells the most, and the others are spread evenly."""
    calls = calls.sort_values("replica", kind="stable", ignore_index=True)
    by_replica = dict(list(calls.groupby("replica")))
    if len(calls) <= count * length:
        yield from (_stretch(own, 0, len(own)) for own in by_replica.values())
        return
    computed = (calls["prompt_tokens"] - calls["cached_tokens"]).where(calls["is_whole"], 0)
    spread = (np.arange(count - 1) + 0.5) * len(calls) / max(1, count - 1)
    for middle in [int(computed.argmax()), *spread.astype(int).tolist()]:
        own = by_replica[calls["replica"].iloc[middle]]
        yield _stretch(own, max(0, middle - own.index[0] - length // 2), length)


def _stretches(observations: list[Observed]) -> Iterator[pd.DataFrame]:
    """Each record has an equal share of the calls that are judged, however long it is."""
    count = math.ceil(_STRETCHES / len(observations))
    length = max(1, MOST_CALLS // (count * len(observations)))
    for observed in observations:
        yield from _stretches_of(observed.calls, count, length)


def _requests(calls: pd.DataFrame) -> list[Request]:
    """A call's hit is given, so its content only has to say which memory it shares with others: that of its head."""
    requests = []
    for place, call in enumerate(calls.to_dict("records")):
        prompt_tokens = int(call["prompt_tokens"])
        output_tokens = int(call["output_tokens"])
        head = Segment(call["head"], min(int(call["head_tokens"]), prompt_tokens))
        content = NO_CONTENT.followed_by([head, Segment(place, prompt_tokens + output_tokens - head.tokens)])
        hit_tokens = int(call["cached_tokens"])
        requests.append(Request(prompt_tokens, output_tokens, content, call["arrived_s"], known_hit_tokens=hit_tokens))
    return requests


def _unsent(request: Request) -> Request:
    return Request(
        request.prompt_tokens,
        request.output_tokens,
        request.content,
        request.arrived_s,
        known_hit_tokens=request.known_hit_tokens,
    )


@dataclass(frozen=True)
class _Kind:
    """One kind of sample, among the calls of all the stretches."""

    quantity: Quantity
    mask: pd.Series
    most_independent: int = Samples.most_independent


class CallEvidence:
    def __init__(self, observations: list[Observed], all_held_out: bool = False) -> None:
        stretches = list(_stretches(observations))
        calls = pd.concat(stretches, ignore_index=True)
        # Each busy period meets an idle engine, as it really did. Or else a wrong cost grows a queue without end.
        requests = _requests(calls)
        edges = [*np.flatnonzero(calls["starts_afresh"]), len(calls)]
        self._busy_periods = [requests[first:end] for first, end in pairwise(edges)]
        self._start_s = calls["start_s"].to_numpy()
        self._later_tokens = np.maximum(calls["output_tokens"].to_numpy() - 1, 1)
        self._longest_tokens = int((calls["prompt_tokens"] + calls["output_tokens"]).max())
        times = self._by_quantity(calls["ttft_s"].to_numpy(), calls["duration_s"].to_numpy())
        timed = calls["judged"] & calls["ttft_s"].notna()
        decoded = timed & (calls["output_tokens"] >= _LEAST_TPOT_TOKENS)
        in_burst = calls["in_burst"]
        # Each kind has a noise of its own. A call that met no other shows the costs of prefill far more exactly than
        # one that queued. Those of a burst also waited for the client and the front end, and all err together.
        kinds = [
            _Kind(Quantity.TTFT, timed & ~in_burst & calls["found_it_idle"]),
            _Kind(Quantity.TTFT, timed & ~in_burst & ~calls["found_it_idle"]),
            _Kind(Quantity.TPOT, decoded & ~in_burst),
            _Kind(Quantity.DURATION, calls["judged"] & ~timed),
            _Kind(Quantity.TTFT, timed & in_burst, most_independent=3),
            _Kind(Quantity.TPOT, decoded & in_burst, most_independent=10),
        ]
        place = (calls["judged"].cumsum() - 1).to_numpy()
        held_out = all_held_out | (place // _HELD_OUT_TOGETHER % HELD_OUT_EVERY == 1)
        self._rows = [np.flatnonzero(kind.mask & (times[kind.quantity] > _LEAST_TIME_S)) for kind in kinds]
        self.samples = [
            Samples(kind.quantity, times[kind.quantity][rows], held_out[rows], kind.most_independent)
            for kind, rows in zip(kinds, self._rows, strict=True)
        ]

    def predict(self, settings: FleetSettings) -> list[np.ndarray]:
        room_tokens = self._longest_tokens + settings.block_tokens  # the real engine did hold each call
        settings = settings.model_copy(update={"kv_tokens": max(settings.kv_tokens, room_tokens)})
        requests = []
        for period in self._busy_periods:
            fresh = [_unsent(request) for request in period]
            run_through(settings, fresh)
            requests += fresh
        ttft_s = np.array([request.first_token_s for request in requests]) - self._start_s
        duration_s = np.array([request.finished_s for request in requests]) - self._start_s
        times = self._by_quantity(ttft_s, duration_s)
        chosen = zip(self.samples, self._rows, strict=True)
        return [np.maximum(times[samples.quantity][rows], _LEAST_TIME_S) for samples, rows in chosen]

    def _by_quantity(self, ttft_s: np.ndarray, duration_s: np.ndarray) -> dict[Quantity, np.ndarray]:
        tpot_s = (duration_s - ttft_s) / self._later_tokens
        return {Quantity.TTFT: ttft_s, Quantity.TPOT: tpot_s, Quantity.DURATION: duration_s}
