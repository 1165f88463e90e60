"""GPU time: what each replica's hardware spent on prefill and on decode. No engine exports it, so it is estimated.

Steps in which no call was waiting are decode alone. In the others, decode gets what the step would have taken alone,
and prefill gets the rest of the time that the replica was busy.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.fleet.replicas import Replica
from loadgen.analysis.fleet.traits import Traits, all_tokens_timed
from loadgen.analysis.gpu import decode_model, step_clock, steps
from loadgen.analysis.gpu.decode_model import Model
from loadgen.analysis.gpu.steps import Steps
from loadgen.analysis.gpu.time_split import BATCH_KNOTS, Split, batch_ramps
from loadgen.analysis.stats.figures import total
from loadgen.analysis.stats.spans import Spans
from loadgen.analysis.window import Window
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.protocols.timing import Hidden
from loadgen.store.records import Unknown
from loadgen.store.run import Run

MAX_TOKENS_PER_CHUNK = 64
STALL_S = 0.15
_CHUNK_A_STEP = 1.4  # up to this many steps for each chunk, the chunks show every step well enough
_FEW_HIDDEN = 0.01  # of the output tokens
_COLUMNS = [*steps.COLUMNS, "phase", "outcome", "ttft_s", "tpot_s", "gateway_s", "engine_queue_s", "engine_prefill_s"]
_COLUMNS += ["hidden_tokens"]
_UNANSWERED = [CANCELLED, "timeout"]  # the engine may have been working on these


@dataclass(frozen=True)
class _MixedSteps:
    """As in `Steps`."""

    end_s: np.ndarray
    seconds: np.ndarray
    count: np.ndarray
    batch: np.ndarray
    context: np.ndarray


@dataclass(frozen=True)
class _Scan:
    alone: np.ndarray  # as `_decode_so_far` gives it, of the steps that were decode alone
    mixed: _MixedSteps
    preempted_s: float
    count_error: float
    calibration: np.ndarray  # cells of decode-only steps, from before the load
    running: np.ndarray  # and from the load itself


def _overhead_s(calls: pd.DataFrame, replica: Replica, first_s: pd.Series) -> tuple[pd.Series, float]:
    """The part of each wait that passed outside the engine, and how much of that is a guess."""
    gateway = calls["gateway_s"].fillna(0).clip(upper=first_s)
    good, rest = calls["outcome"] == OK, 0.0
    inside = total([replica.engine.increase(m) for m in ("queue_s", "prefill_s")] if replica.engine else [], "")
    if not isinstance(inside, Unknown) and good.any():
        waits = (first_s - gateway)[good]
        # The counters also miss the wait for a running step to end, when the GPU is busy. The cap keeps that out.
        rest = float(np.clip((waits.sum() - inside) / good.sum(), 0, 0.5 * waits.quantile(0.05)))
    exact = first_s - calls["engine_queue_s"] - calls["engine_prefill_s"]
    return exact.fillna(gateway + rest).clip(0, first_s), 0.0 if exact.notna().all() else rest


def _decode_so_far(edges: np.ndarray, end_s: np.ndarray, seconds: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """At each edge. The first row is the seconds, and the others weigh them by `batch_ramps`."""
    bins = np.searchsorted(edges, end_s)
    rows = [seconds, *(seconds * batch_ramps(batch))]
    return np.array([np.bincount(bins, row, len(edges) + 1)[:-1].cumsum() for row in rows])


def _steps(run: Run, calls: pd.DataFrame, waits: Spans, traits: Traits, edges: np.ndarray) -> Iterator[Steps]:
    tokens = calls["output_tokens"]
    many_hidden = tokens[~all_tokens_timed(calls)].sum() > _FEW_HIDDEN * tokens.sum()
    if many_hidden or traits.chunk_tokens / traits.tokens_per_step > _CHUNK_A_STEP:
        return step_clock.rebuild(run, calls, waits, traits, edges)
    return steps.rebuild(run, calls, waits)


def _scan(parts: Iterator[Steps], calls: pd.DataFrame, edges: np.ndarray) -> _Scan:
    """One pass over the steps. The decode-only ones are summed as they go by, and the mixed ones kept."""
    probing = calls["phase"] == "calibration"
    calibrated_s = (calls["start_s"] + calls["duration_s"])[probing].max() if probing.any() else -np.inf
    alone, preempted_s = np.zeros((len(BATCH_KNOTS), len(edges))), 0.0
    count_error = 0.0
    mixed: list[np.ndarray] = [np.empty((5, 0))]
    calibration: list[np.ndarray] = []
    running: list[np.ndarray] = []
    for part in parts:
        clean, seen = ~part.mixed, part.samples
        alone += _decode_so_far(edges, part.end_s[clean], part.seconds[clean], part.batch[clean])
        mixed.append(np.array([part.end_s, part.seconds, part.count, part.batch, part.context])[:, part.mixed])
        preempted_s += part.preempted_s
        count_error = max(count_error, part.count_error)
        early = seen.end_s <= calibrated_s
        for table, rows in ((calibration, early), (running, ~early)):
            table.append(decode_model.cells(seen.batch[rows], seen.context[rows], seen.step_s[rows], seen.steps[rows]))
    all_mixed = _MixedSteps(*np.concatenate(mixed, axis=1))
    return _Scan(
        alone, all_mixed, preempted_s, count_error, decode_model.merge(calibration), decode_model.merge(running)
    )


def _reused(run: Run, replica: Replica) -> np.ndarray:
    stored = (run.description.get("calibration") or {}).get("replicas", {})
    chosen = [stored[replica.name]] if replica.name in stored else stored.values()
    return decode_model.merge([np.array(table, float) for table in chosen])


def _checked(calibration: np.ndarray, running: np.ndarray) -> float | Unknown:
    """The run's own decode-only steps, over what the calibration predicts for them."""
    if running[:, 3].sum() < decode_model.MIN_STEPS:
        return Unknown("the run has too few decode-only steps of its own")
    batch, context, seconds, count = running.T
    if not (model := decode_model.fit(calibration, *(np.average(each, weights=count) for each in (batch, context)))):
        return Unknown("there was no calibration")
    return float(seconds @ count / (model.seconds(batch, context) @ count))


def _model(table: np.ndarray, mixed: _MixedSteps, inside: np.ndarray) -> Model | Unknown:
    """Fitted for the mixed steps that are `inside` the window."""
    weights = mixed.count * inside if (mixed.count * inside).any() else mixed.count
    if not weights.any():
        return Model(np.zeros(3), 0.0)
    batch, context = np.average(mixed.batch, weights=weights), np.average(mixed.context, weights=weights)
    why = "no decode-only steps to learn from: a call was always waiting, and there was no calibration"
    return decode_model.fit(table, batch, context) or Unknown(why)


def _steps_unseen(calls: pd.DataFrame) -> Unknown | None:
    if (calls["hidden_tokens"] == Hidden.UNTIMED).any():
        return Unknown("the server's tool parser hid the first token of some calls")
    good = calls[(calls["outcome"] == OK) & all_tokens_timed(calls)]
    tokens, chunks = good["output_tokens"], good["chunks"]
    in_one_piece = tokens[(chunks <= 1) & (tokens > 2)].sum() > 0.2 * tokens.sum()
    if in_one_piece or tokens.sum() > MAX_TOKENS_PER_CHUNK * chunks.clip(lower=1).sum():
        return Unknown("replies arrive in too few chunks to show the engine's steps; something is buffering them")
    return None


def _waits(run: Run, start_s: np.ndarray, first_s: np.ndarray) -> Spans:
    """When a call was waiting for its first token. One that never got a replica's name may have been here."""
    anywhere = run.calls.loc[run.calls["replica"].isna() & run.calls["outcome"].isin(_UNANSWERED), steps.COLUMNS]
    return Spans(
        np.concatenate([start_s, anywhere["start_s"]]),
        np.concatenate([start_s + first_s, anywhere["start_s"] + anywhere["duration_s"]]),
    )


def _long_step_loss_s(mixed: _MixedSteps, alone_s: np.ndarray, inside: np.ndarray) -> float:
    """Request-seconds that decoding calls lost in steps that prefill stretched."""
    long = inside & (mixed.seconds > STALL_S * mixed.count.clip(1))
    return max(0.0, float(((mixed.seconds - alone_s) * mixed.batch)[long].sum()))


def estimate(run: Run, replica: Replica, edges: np.ndarray, window: Window, traits: Traits) -> Split | Unknown:
    calls = run.calls[_COLUMNS].iloc[replica.rows]
    calls = calls[(calls["outcome"] == OK) | calls["outcome"].isin(_UNANSWERED) | (calls["chunks"] > 0)]
    if obstacle := replica.obstacle or _steps_unseen(calls):
        return obstacle
    start_s, first_s = calls["start_s"].to_numpy(), steps.first_token_s(calls)
    scan = _scan(_steps(run, calls, _waits(run, start_s, first_s), traits, edges), calls, edges)
    calibration = decode_model.merge([scan.calibration, _reused(run, replica)])
    table, mixed = decode_model.merge([calibration, scan.running]), scan.mixed
    inside = (mixed.end_s > window.start_s) & (mixed.end_s <= window.end_s)
    if isinstance(model := _model(table, mixed, inside), Unknown):
        return model
    alone_s = mixed.count * model.seconds(mixed.batch, mixed.context)
    modelled = _decode_so_far(edges, mixed.end_s, alone_s, mixed.batch)
    decode = scan.alone + modelled
    overhead_s, guessed_s = _overhead_s(calls, replica, pd.Series(first_s, calls.index))
    arrived_s, last_s = start_s + overhead_s.to_numpy(), start_s + steps.last_token_s(calls)
    busy_s = Spans(arrived_s, last_s).before(edges)
    busy_doubt_s = Spans(arrived_s - guessed_s, last_s).before(edges) - busy_s + 0.005 * busy_s
    details = {
        "decode_model": dict(zip(("step_s", "call_s", "context_token_s"), model.coefficients, strict=True))
        | {"error": model.error, "run_over_calibration": _checked(calibration, scan.running)},
        "decode_steps": [[round(b, 2), round(c), round(s, 6), max(1, round(n))] for b, c, s, n in table.tolist()],
    }
    return Split(
        edges,
        prefill=busy_s - decode[0],
        decode=decode[0],
        doubt=2 * model.error * modelled[0] + scan.count_error * decode[0] + busy_doubt_s,
        stall_s=_long_step_loss_s(mixed, alone_s, inside),
        preempted_s=scan.preempted_s,
        details=details,
        decode_by_batch=decode[1:],
    )
