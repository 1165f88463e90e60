"""Finding stalls: times with no output that last longer than the waiting calls' prefill and decode can explain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from loadgen.analysis.cache import hit_rate as cache
from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.engines import answering
from loadgen.analysis.fleet.readings import is_stale
from loadgen.analysis.fleet.traits import Traits, all_tokens_timed
from loadgen.analysis.latency.stalls import Stall, StallScope
from loadgen.analysis.stats.spans import Spans
from loadgen.analysis.window import Window
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.store.records import Unknown
from loadgen.store.run import Run

MIN_STALL_S = 2.0
SLACK = 3.0  # work may take this many times its usual duration before the silence is a stall
_STEADY_S = 1.0  # chunks closer than this are one stretch of output
_ATTENTION_TOKENS = 30_000  # the context at which attending to it about doubles the cost of a token's prefill
_GIVEN_UP = [CANCELLED, "timeout", "abandoned"]


@dataclass(frozen=True)
class _Calls:
    """Each array has an entry for each call. Times are on the run's clock."""

    start_s: np.ndarray
    end_s: np.ndarray
    first_token_s: np.ndarray  # infinite where none came
    prefill_s: np.ndarray  # what its prefill would usually take, or the whole prompt's where its hit is not known
    unseen_s: np.ndarray  # how long it may decode without a chunk
    least_stall_s: float  # no shorter silence is a stall


@dataclass(frozen=True)
class _Output:
    """Stretches in which chunks kept coming."""

    rows: np.ndarray  # the call that each stretch belongs to
    start_s: np.ndarray
    end_s: np.ndarray


def _prefill_work(prompt: pd.Series, cached: pd.Series) -> pd.Series:
    """The uncached tokens, weighted by the cost of attending to their context."""
    cached = np.minimum(cached, prompt)  # type: ignore[assignment]
    return (prompt - cached).clip(lower=1) * (1 + (prompt + cached) / 2 / _ATTENTION_TOKENS)


def _prefill_pace_s(ttft_s: pd.Series, work: pd.Series) -> float:
    """Seconds per unit of prefill work.

    It is taken from the larger prefills, since a small one's TTFT is mostly overhead, and from their lower quartile, to
    leave out queueing.
    """
    larger, largest = work >= work.median(), work >= work.max() / 4
    return min((ttft_s / work)[chosen].quantile(0.25) for chosen in (larger, largest))


def _prefill_s(calls: pd.DataFrame) -> np.ndarray:
    answered = calls["ttft_s"].notna()
    if not answered.any():
        return np.zeros(len(calls))
    prompt = calls["prompt_tokens"].fillna(calls["planned_prompt_tokens"]).fillna(0)
    likely_work = _prefill_work(prompt, calls["cached_tokens"].fillna(calls["shared_tokens"]))
    most_work = _prefill_work(prompt, calls["cached_tokens"].fillna(0))
    # An unanswered call may have missed the cache. Allow at least half of a full miss, since SLACK multiplies this.
    work = most_work.where(answered, np.maximum(likely_work, most_work / 2))
    return (_prefill_pace_s(calls["ttft_s"][answered], likely_work[answered]) * work).to_numpy()


def _unseen_s(calls: pd.DataFrame, traits: Traits) -> np.ndarray:
    """How long each call may decode without sending a chunk, because tokens are batched, hidden or not streamed."""
    good = calls["outcome"] == OK
    tokens = calls["output_tokens"].fillna(calls["planned_output_tokens"]).fillna(1)
    paces_s = calls["tpot_s"][good] if calls["tpot_s"][good].notna().any() else (calls["duration_s"] / tokens)[good]
    in_one_piece = ~all_tokens_timed(calls) | (good & (calls["chunks"] <= 1))
    # If some long replies arrive all at once, a call that was cut off may have been one of them.
    if in_one_piece[good & (tokens > 2 * traits.chunk_tokens)].any():
        in_one_piece |= calls["outcome"].isin(_GIVEN_UP)
    unstreamed = calls["reasoning_tokens"].fillna(0).where(tokens > 2 * calls["chunks"] * traits.chunk_tokens, 0)
    silent_tokens = tokens.where(in_one_piece, unstreamed + traits.chunk_tokens)
    return (silent_tokens * (paces_s.median() if good.any() else 0)).to_numpy()


def _describe(calls: pd.DataFrame, traits: Traits) -> _Calls:
    start_s = calls["start_s"].to_numpy()
    usual_ttft_s = calls["ttft_s"][calls["phase"] != "calibration"].quantile(0.25)
    return _Calls(
        start_s=start_s,
        end_s=start_s + calls["duration_s"].to_numpy(),
        first_token_s=start_s + calls["ttft_s"].fillna(np.inf).to_numpy(),
        prefill_s=_prefill_s(calls),
        unseen_s=_unseen_s(calls, traits),
        least_stall_s=max(MIN_STALL_S, SLACK * np.nan_to_num(usual_ttft_s)),
    )


def _output(run: Run, calls: pd.DataFrame, timing: _Calls) -> _Output:
    """When each call had output. A first token and the end of a good reply count, even if no chunk shows them."""
    answered = np.flatnonzero(np.isfinite(timing.first_token_s))
    good = np.flatnonzero(calls["outcome"] == OK)
    rows, starts = [answered, good], [timing.first_token_s[answered], timing.end_s[good]]
    ends = list(starts)
    for owner, at_s in run.arrivals(calls):
        opens = np.flatnonzero(np.concatenate([[True], (np.diff(owner) != 0) | (np.diff(at_s) > _STEADY_S)]))
        rows.append(owner[opens])
        starts.append(at_s[opens])
        ends.append(at_s[np.append(opens[1:] - 1, -1)])
    row = np.concatenate(rows)
    limits = (timing.start_s[row], timing.end_s[row])
    return _Output(row, np.concatenate(starts).clip(*limits), np.concatenate(ends).clip(*limits))


def _explained_s(timing: _Calls, waiting: np.ndarray, start_s: float, end_s: float) -> float:
    """The longest silence that the waiting calls' work explains, leaving out calls sent well after it began."""
    early = waiting[timing.start_s[waiting] < start_s + timing.least_stall_s]
    prefilling = early[timing.first_token_s[early] > start_s]
    together = prefilling[timing.first_token_s[prefilling] < end_s + 0.25 * (end_s - start_s)]
    prefill_s = max(timing.prefill_s[prefilling].max(initial=0), timing.prefill_s[together].sum())
    unseen_s = timing.unseen_s[early].min() if len(early) else 0.0
    return timing.least_stall_s + SLACK * (prefill_s + unseen_s)


def _silent_spans(timing: _Calls, output: _Output, chosen: np.ndarray) -> Iterator[Stall]:
    """The stalls of the `chosen` calls: some were in flight, none had output, and their work does not explain it."""
    rows, theirs = np.flatnonzero(chosen), chosen[output.rows]
    in_flight = Spans(timing.start_s[rows], timing.end_s[rows])
    producing = Spans(output.start_s[theirs], output.end_s[theirs])
    # A silence starts when calls go in flight or output stops, and ends when output resumes or no call is left.
    starts = np.sort(np.concatenate([in_flight.starts, producing.ends]))
    ends = np.sort(np.concatenate([in_flight.ends, producing.starts]))
    for index in np.flatnonzero(ends - starts > timing.least_stall_s):
        start_s, end_s = float(starts[index]), float(ends[index])
        waiting = rows[(timing.start_s[rows] < end_s) & (timing.end_s[rows] > start_s)]
        if end_s - start_s > _explained_s(timing, waiting, start_s, end_s):
            yield Stall(StallScope.FLEET, "", start_s, end_s, 1.0, len(waiting), end_s in producing.starts)


def _replica_of(calls: pd.DataFrame) -> pd.Series:
    """Each call's replica.

    A gateway names it only with the first token. Under session affinity, a call that was given up before then is
    assumed to have gone where its agent's previous call did.
    """
    sticky, _ = cache.stickiness(calls)
    if isinstance(sticky, Unknown) or sticky < cache.STICKY:
        return calls["replica"]
    last_named = calls["replica"].groupby([calls["session"], calls["agent"]], sort=False).ffill()
    return last_named.where(calls["outcome"].isin(_GIVEN_UP), calls["replica"])


def _replica_stalls(calls: pd.DataFrame, timing: _Calls, output: _Output) -> Iterator[Stall]:
    replicas = _replica_of(calls)
    names = replicas.dropna().unique()
    for name in names if len(names) > 1 else ():
        for stall in _silent_spans(timing, output, (replicas == name).to_numpy()):
            yield replace(stall, scope=StallScope.REPLICA, name=name, fleet_share=1 / len(names))


def _counts_each_token(engine: ComponentMetrics) -> bool:
    return engine.info.get("engine") == "vllm" and "output_tokens" in engine.series and not is_stale(engine)


def _engine_stalls(engines: list[ComponentMetrics], timing: _Calls, output: _Output) -> Iterator[Stall]:
    """Replica stalls from /metrics, for a gateway that does not name the replica of each call.

    An engine stalled if it held requests and generated no token, while some of our calls got no output.
    """
    for engine in filter(_counts_each_token, engines):
        times, tokens = engine.series["output_tokens"]
        requests = sum(
            np.interp(times, *engine.series[name]) for name in ("running", "waiting") if name in engine.series
        )
        healthy_s = times[np.concatenate([[True], np.diff(tokens) != 0]) | (requests == 0)]
        edges = np.append(healthy_s, max(healthy_s[-1], timing.end_s.max()))
        sample_s = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
        for index in np.flatnonzero(np.diff(edges) > timing.least_stall_s + 2 * sample_s):
            start_s, end_s = float(edges[index]), float(edges[index + 1] - sample_s)
            silent = (timing.start_s < start_s + sample_s + timing.least_stall_s) & (timing.end_s >= end_s)
            silent[output.rows[(output.end_s > start_s + sample_s) & (output.start_s < end_s)]] = False
            waiting = np.flatnonzero(silent)
            if len(waiting) and end_s - start_s > _explained_s(timing, waiting, start_s, end_s):
                name, recovered = f"engine {engine.name} of {engine.source}", bool(index < len(healthy_s) - 1)
                yield Stall(StallScope.REPLICA, name, start_s, end_s, 1 / len(engines), len(waiting), recovered)


def _hung_calls(calls: pd.DataFrame, timing: _Calls, output: _Output, users: int) -> Iterator[Stall]:
    """Calls that were given up, after a silence far longer than any good call's TTFT."""
    last_heard_s = timing.start_s.copy()
    np.maximum.at(last_heard_s, output.rows, output.end_s)
    slowest_s = np.nan_to_num(calls["ttft_s"][(calls["outcome"] == OK) & calls["measured"]].max())
    long_silent = timing.end_s - last_heard_s > timing.least_stall_s + 2 * slowest_s
    for row in np.flatnonzero(calls["outcome"].isin(_GIVEN_UP) & long_silent):
        start_s, end_s = float(last_heard_s[row]), float(timing.end_s[row])
        if end_s - start_s > _explained_s(timing, np.array([row]), start_s, end_s):
            yield Stall(StallScope.CALL, "", start_s, end_s, 1 / users, 1, recovered=False)


def _engines_kept_working(engines: list[ComponentMetrics], stall: Stall) -> bool:
    """Whether every engine kept generating. If so, our calls were queued behind others', or their tokens hidden."""
    moved = [np.diff(engine.within("output_tokens", stall.start_s, stall.end_s)) > 0 for engine in engines]
    return bool(moved) and all(len(each) and each.mean() > 0.5 for each in moved)


def _our_own_pause(run: Run, stall: Stall) -> bool:
    """Whether a worker's own event loop was blocked for over half of the stall."""
    beats = (event for event in run.events if event["event"] == "client" and event["at_s"] > stall.start_s)
    pauses_s = (beat["max_lag_s"] or 0 for beat in beats if beat["at_s"] - beat["span_s"] < stall.end_s)
    return max(pauses_s, default=0) > 0.5 * (stall.end_s - stall.start_s)


def _not_within(stalls: list[Stall], wider: list[Stall]) -> list[Stall]:
    """The stalls that have over MIN_STALL_S outside the `wider` ones, so that one outage is not reported twice."""
    wider_spans = Spans(np.array([stall.start_s for stall in wider]), np.array([stall.end_s for stall in wider]))
    covered_s = wider_spans.within(
        np.array([stall.start_s for stall in stalls]), np.array([stall.end_s for stall in stalls])
    )
    pairs = zip(stalls, covered_s, strict=True)
    return [stall for stall, seconds in pairs if stall.end_s - stall.start_s - seconds > MIN_STALL_S]


def find_stalls(run: Run, engines: list[ComponentMetrics], traits: Traits, window: Window) -> list[Stall]:
    """The stalls of the fleet, of single replicas and of single calls that overlap the measured window."""
    calls = run.calls
    if calls.empty or run.lost_chunks:
        return []
    timing, engines = _describe(calls, traits), answering(engines)
    output = _output(run, calls, timing)
    silences = _silent_spans(timing, output, (calls["phase"] != "probe").to_numpy())
    stalls = [stall for stall in silences if not _engines_kept_working(engines, stall)]
    if len(engines) > max(1, calls["replica"].nunique()):
        of_replicas = list(_engine_stalls(engines, timing, output))
    else:
        of_replicas = [
            stall for stall in _replica_stalls(calls, timing, output) if not _engines_kept_working(engines, stall)
        ]
    stalls += _not_within(of_replicas, stalls)
    if run.job.users:
        stalls += _not_within(list(_hung_calls(calls, timing, output, run.job.users)), stalls)
    inside = [stall for stall in stalls if stall.end_s > window.start_s and stall.start_s < window.end_s]
    return [stall for stall in inside if not _our_own_pause(run, stall)]
