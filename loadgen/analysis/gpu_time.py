"""GPU time: what each replica's hardware spent on prefill and on decode. No engine exports it, so it is estimated.

Steps in which no call was waiting are decode alone. In the others, decode gets what the step would have taken alone,
and prefill gets the rest of the time that the replica was busy.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis import decode_model, steps
from loadgen.analysis.decode_model import Model
from loadgen.analysis.figures import Unknown, ratio, total
from loadgen.analysis.replicas import Replica
from loadgen.analysis.spans import Spans
from loadgen.analysis.window import Window
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.store.run import Run

MAX_HALF_WIDTH = 0.15  # of the prefill share's interval; a wider one is a poor fit
MAX_TOKENS_PER_CHUNK = 8
STALL_S = 0.15
KEYS = ("prefill_s", "decode_s", "idle_s", "wall_s", "prefill_share", "prefill_share_low", "prefill_share_high")
_COLUMNS = [*steps.COLUMNS, "phase", "outcome", "ttft_s", "tpot_s", "gateway_s", "engine_queue_s", "engine_prefill_s"]
_UNANSWERED = [CANCELLED, "timeout"]  # the engine may have been working on these


@dataclass
class Split:
    """Seconds so far at each of `edges`, for one replica or summed over several."""

    edges: np.ndarray
    prefill: np.ndarray
    decode: np.ndarray
    doubt: np.ndarray  # seconds that could belong to the other phase, or to neither
    replicas: int = 1
    stall_s: float = 0.0  # request-seconds that decoding calls lost in long mixed steps
    preempted_s: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)

    def between(self, times: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Prefill, decode and idle seconds in each span between consecutive times."""
        prefill, decode = (np.diff(np.interp(times, self.edges, each)) for each in (self.prefill, self.decode))
        wall = np.diff(times) * self.replicas
        busy = np.clip(prefill + decode, 0, wall)
        return busy - decode.clip(0, busy), decode.clip(0, busy), wall - busy

    def figures(self, window: Window) -> dict[str, Any]:
        span = [window.start_s, window.end_s]
        prefill, decode, idle = (float(each[0]) for each in self.between(span))
        share = ratio(prefill, prefill + decode, "no call ran in the window")
        if isinstance(share, Unknown):
            return dict(zip(KEYS, (prefill, decode, idle, idle, share, share, share), strict=True))
        half = float(np.diff(np.interp(span, self.edges, self.doubt))[0]) / (prefill + decode)
        low, high = max(0.0, share - half), min(1.0, share + half)
        if (high - low) / 2 > MAX_HALF_WIDTH:
            why = "too few or too uneven decode-only steps (a longer run has a longer calibration)"
            return Unknown(f"poor fit: prefill could be anything from {low:.0%} to {high:.0%}; {why}").each(*KEYS)
        return dict(zip(KEYS, (prefill, decode, idle, prefill + decode + idle, share, low, high), strict=True))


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


def _scan(run: Run, calls: pd.DataFrame, waits: Spans, edges: np.ndarray) -> dict[str, Any]:
    """One pass over the steps. The decode-only ones are summed as they go by, and the mixed ones kept."""
    probing = calls["phase"] == "calibration"
    calibrated_s = (calls["start_s"] + calls["duration_s"])[probing].max() if probing.any() else -np.inf
    alone, mixed, tables, preempted_s = np.zeros(len(edges)), [np.empty((4, 0))], {True: [], False: []}, 0.0  # type: ignore[var-annotated]
    for part in steps.rebuild(run, calls, waits):
        clean = ~part.mixed
        alone += np.bincount(np.searchsorted(edges, part.end_s[clean]), part.seconds[clean], len(edges) + 1)[:-1]
        mixed.append(np.array([each[part.mixed] for each in (part.end_s, part.seconds, part.batch, part.context)]))
        preempted_s += part.preempted_s
        for early, table in tables.items():
            chosen = clean & ((part.end_s <= calibrated_s) == early)
            table.append(decode_model.cells(part.batch[chosen], part.context[chosen], part.seconds[chosen]))
    calibration, running = (decode_model.merge(table) for table in tables.values())
    found = {"alone": alone.cumsum(), "mixed": np.concatenate(mixed, axis=1), "preempted_s": preempted_s}
    return found | {"calibration": calibration, "running": running}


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


def _model(table: np.ndarray, mixed: np.ndarray) -> Model | Unknown:
    _, _, batch, context = mixed
    if not len(batch):
        return Model(np.zeros(3), 0.0)
    why = "no decode-only steps to learn from: a call was always waiting, and there was no calibration"
    return decode_model.fit(table, batch.mean(), context.mean()) or Unknown(why)


def estimate(run: Run, replica: Replica, edges: np.ndarray, window: Window) -> Split | Unknown:
    if replica.obstacle:
        return replica.obstacle
    calls = run.calls[_COLUMNS].iloc[replica.rows]
    calls = calls[(calls["outcome"] == OK) | calls["outcome"].isin(_UNANSWERED) | (calls["chunks"] > 0)]
    good = calls["outcome"] == OK
    if calls["output_tokens"][good].sum() > MAX_TOKENS_PER_CHUNK * calls["chunks"][good].clip(lower=1).sum():
        return Unknown("replies arrive in too few chunks to show the engine's steps; something is buffering them")
    first_s = calls["ttft_s"].fillna(calls["duration_s"])
    last_s = (first_s + calls["tpot_s"] * (calls["output_tokens"] - 1)).fillna(calls["duration_s"])
    start_s, (overhead_s, guessed_s) = calls["start_s"].to_numpy(), _overhead_s(calls, replica, first_s)
    anywhere = run.calls.loc[run.calls["replica"].isna() & run.calls["outcome"].isin(_UNANSWERED), steps.COLUMNS]
    waits = Spans(
        np.concatenate([start_s, anywhere["start_s"]]),
        np.concatenate([start_s + first_s, anywhere["start_s"] + anywhere["duration_s"]]),
    )
    found = _scan(run, calls, waits, edges)
    calibration = decode_model.merge([found["calibration"], _reused(run, replica)])
    table = decode_model.merge([calibration, found["running"]])
    end_s, seconds, batch, context = found["mixed"]
    inside = (end_s > window.start_s) & (end_s <= window.end_s)
    if isinstance(model := _model(table, found["mixed"][:, inside] if inside.any() else found["mixed"]), Unknown):
        return model
    alone_s = model.seconds(batch, context)
    modelled = np.bincount(np.searchsorted(edges, end_s), alone_s, len(edges) + 1)[:-1].cumsum()
    busy, widest = (
        Spans(start_s + shift, start_s + last_s.to_numpy())
        for shift in (overhead_s.to_numpy(), (overhead_s - guessed_s).to_numpy())
    )
    decode, busy_s = found["alone"] + modelled, busy.before(edges)
    details = {
        "decode_model": dict(zip(("step_s", "call_s", "context_token_s"), model.coefficients, strict=True))
        | {"error": model.error, "run_over_calibration": _checked(calibration, found["running"])},
        "decode_steps": [[round(b, 2), round(c), round(s, 6), round(n)] for b, c, s, n in table.tolist()],
    }
    doubt = 2 * model.error * modelled + widest.before(edges) - busy_s + 0.005 * busy_s
    stall_s = float(((seconds - alone_s) * batch)[inside & (seconds > STALL_S)].sum())
    return Split(edges, busy_s - decode, decode, doubt, 1, max(0.0, stall_s), found["preempted_s"], details)


def combine(splits: list[Split | Unknown], idle_replicas: int) -> Split | Unknown:
    known = [split for split in splits if isinstance(split, Split)]
    if not splits or len(known) < len(splits):
        nameless = Unknown("the replica of each call is unknown: no response header names it (--replica-header)")
        return next((split for split in splits if isinstance(split, Unknown)), nameless)
    summed = {
        name: sum(getattr(split, name) for split in known)
        for name in ("prefill", "decode", "doubt", "stall_s", "preempted_s")
    }
    return Split(known[0].edges, replicas=len(known) + idle_replicas, **summed)  # type: ignore[arg-type]
