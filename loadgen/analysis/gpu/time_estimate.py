"""GPU time: what each replica's hardware spent on prefill and on decode. Few engines export it, so it is estimated.

1. The engine's steps are rebuilt from when the calls' chunks arrived (steps.py).
2. Steps in which no call was waiting are decode alone. They show what a decode step costs (decode_model.py).
3. In the other steps, decode gets what the step would have taken alone.
4. Prefill gets the rest of the time that the replica was busy.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.engines import NO_ENGINE
from loadgen.analysis.fleet.other_traffic import has_other_traffic
from loadgen.analysis.fleet.replicas import Replica
from loadgen.analysis.fleet.traits import Traits, all_tokens_timed
from loadgen.analysis.gpu.decode_model import (
    MIN_STEPS,
    DecodeModel,
    DecodeModelFigures,
    DecodeSteps,
    fit_decode_model,
    merge_steps,
)
from loadgen.analysis.gpu.steps import RebuiltSteps, Steps, first_token_s, join_steps, last_token_s, prompt_tokens
from loadgen.analysis.gpu.steps_from_chunks import steps_from_chunks
from loadgen.analysis.gpu.steps_from_gaps import steps_from_gaps
from loadgen.analysis.gpu.time_split import BATCH_RANGES, Split, batch_ramps
from loadgen.analysis.stats.figures import Figure, total
from loadgen.analysis.stats.percentiles import interpolated_percentile
from loadgen.analysis.stats.spans import Spans
from loadgen.analysis.window import Window, ends
from loadgen.protocols.outcome import MAYBE_RUNNING, Outcome
from loadgen.protocols.timing import Hidden
from loadgen.store.call import CallPhase
from loadgen.store.metadata import ReusedCalibration
from loadgen.store.records import Unknown
from loadgen.store.run import Run

STALL_S = 0.15  # a step that prefill stretches past this stalls the calls that are decoding
_MAX_TOKENS_PER_CHUNK = 64
_MAX_STEPS_PER_CHUNK = 1.4  # up to this, the chunks show every step well enough
_MAX_HIDDEN_SHARE = 0.01  # of the output tokens; likewise
_BUSY_TIME_ERROR = 0.005  # relative
_FRONT_END_BASE_TOKENS = 3500  # the fixed part of the wait before vLLM's queue is as long as that of so many tokens
_SLOW_FRONT_END_TOKEN_S = 4e-6
_LEAST_DOUBT = 0.1  # of that wait, as we share it out among the calls
_COLUMNS = [
    "phase",
    "outcome",
    "start_s",
    "duration_s",
    "ttft_s",
    "tpot_s",
    "chunks",
    "chunk_offset",
    "hidden_tokens",
    "prompt_tokens",
    "planned_prompt_tokens",
    "output_tokens",
    "gateway_s",
    "engine_queue_s",
    "engine_prefill_s",
]


@dataclass(frozen=True)
class _DecodeTime:
    """Decode seconds so far, at each edge."""

    seconds: np.ndarray
    by_batch: np.ndarray  # weighted by each of `batch_ramps`, a row for each

    def __add__(self, other: "_DecodeTime") -> "_DecodeTime":
        return _DecodeTime(self.seconds + other.seconds, self.by_batch + other.by_batch)


@dataclass(frozen=True)
class _ReplicaSteps:
    """What is kept of a replica's steps. Most are decode alone, and of those only sums are."""

    decode_only: _DecodeTime
    mixed: Steps
    in_calibration: DecodeSteps  # the decode-only steps from before the load
    in_load: DecodeSteps  # and those from the load itself
    preempted_s: float
    count_error: float


@dataclass(frozen=True)
class _Overhead:
    """The part of the wait for a first token that passed outside the engine."""

    seconds: np.ndarray  # of each call
    guessed_s: np.ndarray  # how much of each may be wrong


@dataclass(frozen=True)
class _BusyTime:
    """The seconds so far, at each edge, in which the engine had any call."""

    seconds: np.ndarray
    uncertain_s: np.ndarray


def _obstacle(replica: Replica, calls: pd.DataFrame) -> Unknown | None:
    """Why the calls cannot show the replica's steps, if they cannot."""
    if replica.doubt:
        return Unknown(replica.doubt)
    if has_other_traffic(replica.foreign_share):
        return Unknown(f"{replica.foreign_share:.0%} of the tokens on {replica.name} were other traffic")
    return _why_no_steps(calls)


def _why_no_steps(calls: pd.DataFrame) -> Unknown | None:
    if (calls["hidden_tokens"] == Hidden.UNTIMED).any():
        return Unknown("the server's tool parser hid the first token of some calls")
    good = calls[(calls["outcome"] == Outcome.OK) & all_tokens_timed(calls)]
    tokens = good["output_tokens"]
    chunks = good["chunks"]
    many_in_one_piece = tokens[(chunks <= 1) & (tokens > 2)].sum() > 0.2 * tokens.sum()
    if many_in_one_piece or tokens.sum() > _MAX_TOKENS_PER_CHUNK * chunks.clip(lower=1).sum():
        return Unknown("replies arrive in too few chunks to show the engine's steps; something is buffering them")
    return None


def _waits(calls: pd.DataFrame, all_calls: pd.DataFrame) -> Spans:
    """When a call was waiting for its first token. One that never got a replica's name may have been here."""
    is_nameless = all_calls["replica"].isna() & all_calls["outcome"].isin(MAYBE_RUNNING)
    nameless = all_calls.loc[is_nameless, ["start_s", "duration_s"]]
    return Spans(
        np.concatenate([calls["start_s"], nameless["start_s"]]),
        np.concatenate([calls["start_s"] + first_token_s(calls), ends(nameless)]),
    )


def _rebuild_steps(run: Run, calls: pd.DataFrame, traits: Traits, edges: np.ndarray) -> Iterator[RebuiltSteps]:
    waits = _waits(calls, run.calls)
    tokens = calls["output_tokens"]
    many_hidden = tokens[~all_tokens_timed(calls)].sum() > _MAX_HIDDEN_SHARE * tokens.sum()
    if many_hidden or traits.chunk_tokens / traits.tokens_per_step > _MAX_STEPS_PER_CHUNK:
        return steps_from_gaps(run, calls, waits, traits, edges)
    return steps_from_chunks(run, calls, waits)


def _decode_time(edges: np.ndarray, steps: Steps, decode_s: np.ndarray) -> _DecodeTime:
    """`decode_s` is the part of each step that was decode."""
    next_edge = np.searchsorted(edges, steps.end_s)

    def so_far(seconds: np.ndarray) -> np.ndarray:
        return np.bincount(next_edge, seconds, len(edges) + 1)[:-1].cumsum()

    return _DecodeTime(so_far(decode_s), np.array([so_far(decode_s * ramp) for ramp in batch_ramps(steps.batch)]))


def _collect_steps(parts: Iterator[RebuiltSteps], calls: pd.DataFrame, edges: np.ndarray) -> _ReplicaSteps:
    calibrating = calls["phase"] == CallPhase.CALIBRATION
    calibration_end_s = ends(calls)[calibrating].max() if calibrating.any() else -math.inf
    decode_only = _DecodeTime(np.zeros(len(edges)), np.zeros((BATCH_RANGES, len(edges))))
    mixed = []
    in_calibration = []
    in_load = []
    preempted_s = 0.0
    count_error = 0.0
    for part in parts:
        decode_only += _decode_time(edges, part.decode_only, part.decode_only.seconds)
        mixed.append(part.mixed)
        before_load = part.measured_end_s <= calibration_end_s
        in_calibration.append(part.measured.only(before_load).averaged())
        in_load.append(part.measured.only(~before_load).averaged())
        preempted_s += part.preempted_s
        count_error = max(count_error, part.count_error)
    return _ReplicaSteps(
        decode_only=decode_only,
        mixed=join_steps(mixed),
        in_calibration=merge_steps(in_calibration),
        in_load=merge_steps(in_load),
        preempted_s=preempted_s,
        count_error=count_error,
    )


def measured_decode_steps(run: Run, calls: pd.DataFrame, traits: Traits) -> DecodeSteps:
    """The steps that held no prefill, among the calls of one engine. There are none where replies were buffered."""
    if _why_no_steps(calls):
        return merge_steps([])
    return merge_steps(part.measured.averaged() for part in _rebuild_steps(run, calls, traits, edges=np.empty(0)))


def _reused_steps(calibration: ReusedCalibration | None, replica_name: str) -> DecodeSteps:
    """From an earlier run: those of the replica of this name, or else those of all its replicas."""
    by_replica = calibration.replicas if calibration else {}
    tables = [by_replica[replica_name]] if replica_name in by_replica else list(by_replica.values())
    return merge_steps(DecodeSteps.from_rows(rows) for rows in tables)


def _model_for(mixed: Steps, in_window: np.ndarray, measured: DecodeSteps) -> DecodeModel | Unknown:
    """Fitted for the mean size of the mixed steps in the window, or of all if it has none."""
    weights = mixed.count * in_window
    if not weights.any():
        weights = mixed.count
    if not weights.any():
        return DecodeModel(step_s=0.0, call_s=0.0, context_token_s=0.0, error=0.0)  # there is nothing to apply it to
    batch = np.average(mixed.batch, weights=weights)
    context = np.average(mixed.context, weights=weights)
    if model := fit_decode_model(measured, batch, context):
        return model
    return Unknown("no decode-only steps to learn from: a call was always waiting, and there was no calibration")


def _run_over_calibration(in_load: DecodeSteps, calibration: DecodeSteps) -> Figure:
    if in_load.count.sum() < MIN_STEPS:
        return Unknown("the run has too few decode-only steps of its own")
    batch = np.average(in_load.batch, weights=in_load.count)
    context = np.average(in_load.context, weights=in_load.count)
    model = fit_decode_model(calibration, batch, context)
    if not model:
        return Unknown("there was no calibration")
    predicted_s = model.seconds(in_load.batch, in_load.context)
    return float(in_load.step_s @ in_load.count / (predicted_s @ in_load.count))


def _unexplained_wait_s(calls: pd.DataFrame, waits_s: pd.Series, engine: ComponentMetrics | None) -> np.ndarray:
    """Of each wait, the part that the engine's counters of queueing and prefill do not hold.

    That is the time before its queue, which grows with the prompt: for a long cached one it is most of the wait.
    """
    good = (calls["outcome"] == Outcome.OK).to_numpy()
    in_engine_s = total([engine.increase("queue_s"), engine.increase("prefill_s")], NO_ENGINE) if engine else None
    if not good.any() or in_engine_s is None or isinstance(in_engine_s, Unknown):
        return np.zeros(len(calls))
    sizes = prompt_tokens(calls) + _FRONT_END_BASE_TOKENS
    token_s = (waits_s[good].sum() - in_engine_s) / sizes[good].sum()
    # The counters also miss the wait for a running step to end, when the GPU is busy. The caps keep that out.
    quickest_token_s = interpolated_percentile(waits_s[good] / sizes[good], 5)
    most_token_s = max(0.5 * quickest_token_s, min(quickest_token_s, _SLOW_FRONT_END_TOKEN_S))
    return np.asarray(np.clip(token_s, 0, most_token_s) * sizes)


def _share_in_doubt(calls: pd.DataFrame) -> float:
    """Of the unexplained wait. Only a call that found the engine busy can have spent it waiting for a step to end."""
    busy_until_s = np.maximum.accumulate(ends(calls).to_numpy())
    found_it_busy = calls["start_s"].to_numpy()[1:] < busy_until_s[:-1]
    return max(_LEAST_DOUBT, float(found_it_busy.sum() / max(1, len(calls))))


def _overhead(calls: pd.DataFrame, engine: ComponentMetrics | None) -> _Overhead:
    """Exact where a response gives the engine's own times. Elsewhere it is the gateway's, plus a part of the rest."""
    wait_s = pd.Series(first_token_s(calls), calls.index)
    gateway_s = calls["gateway_s"].fillna(0).clip(upper=wait_s)
    unexplained_s = _unexplained_wait_s(calls, wait_s - gateway_s, engine)
    exact_s = wait_s - calls["engine_queue_s"] - calls["engine_prefill_s"]
    return _Overhead(
        seconds=exact_s.fillna(gateway_s + unexplained_s).clip(0, wait_s).to_numpy(),
        guessed_s=np.where(exact_s.notna(), 0.0, _share_in_doubt(calls) * unexplained_s),
    )


def _busy_time(calls: pd.DataFrame, engine: ComponentMetrics | None, edges: np.ndarray) -> _BusyTime:
    overhead = _overhead(calls, engine)
    start_s = calls["start_s"].to_numpy()
    arrived_s = start_s + overhead.seconds
    finished_s = start_s + last_token_s(calls)
    busy_s = Spans(arrived_s, finished_s).before(edges)
    most_busy_s = Spans(arrived_s - overhead.guessed_s, finished_s).before(edges)
    return _BusyTime(busy_s, uncertain_s=most_busy_s - busy_s + _BUSY_TIME_ERROR * busy_s)


def _stall_s(mixed: Steps, decode_s: np.ndarray, in_window: np.ndarray) -> float:
    """Request-seconds that decoding calls lost in steps that prefill stretched."""
    stretched = in_window & (mixed.seconds > STALL_S * mixed.count.clip(1))
    lost_s = (mixed.seconds - decode_s) * mixed.batch
    return max(0.0, float(lost_s[stretched].sum()))


def estimate_split(run: Run, replica: Replica, edges: np.ndarray, window: Window, traits: Traits) -> Split | Unknown:
    calls = run.calls[_COLUMNS].iloc[replica.rows]
    reached_engine = calls["outcome"].isin([Outcome.OK, *MAYBE_RUNNING]) | (calls["chunks"] > 0)
    calls = calls[reached_engine]
    if obstacle := _obstacle(replica, calls):
        return obstacle

    steps = _collect_steps(_rebuild_steps(run, calls, traits, edges), calls, edges)
    mixed = steps.mixed
    in_window = (mixed.end_s > window.start_s) & (mixed.end_s <= window.end_s)

    calibration = merge_steps([steps.in_calibration, _reused_steps(run.metadata.calibration, replica.name)])
    measured = merge_steps([calibration, steps.in_load])
    model = _model_for(mixed, in_window, measured)
    if isinstance(model, Unknown):
        return model

    mixed_decode_s = mixed.count * model.seconds(mixed.batch, mixed.context)
    modelled = _decode_time(edges, mixed, mixed_decode_s)
    decode = steps.decode_only + modelled
    busy = _busy_time(calls, replica.engine, edges)
    run_over_calibration = _run_over_calibration(steps.in_load, calibration)
    return Split(
        edges=edges,
        prefill_s=busy.seconds - decode.seconds,
        decode_s=decode.seconds,
        uncertain_s=2 * model.error * modelled.seconds + steps.count_error * decode.seconds + busy.uncertain_s,
        stall_s=_stall_s(mixed, mixed_decode_s, in_window),
        preempted_s=steps.preempted_s,
        decode_by_batch=decode.by_batch,
        decode_model=DecodeModelFigures(**vars(model), run_over_calibration=run_over_calibration),
        decode_steps=measured,
    )
