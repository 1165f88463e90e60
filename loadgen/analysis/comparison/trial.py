"""What a comparison keeps of one run."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from loadgen.analysis.client.host import saturated_host_cpu_share
from loadgen.analysis.client.validity import ProblemKind
from loadgen.analysis.comparison.arms import BothArms
from loadgen.analysis.comparison.costs.records import CostRecords
from loadgen.analysis.diagnosis.symptoms import Diagnosis
from loadgen.analysis.gpu.energy import joules_drawn
from loadgen.analysis.latency.spans import turn_spans
from loadgen.analysis.summary import Analysis, Summary, analyse
from loadgen.analysis.window import Window, output_tokens
from loadgen.errors import BadInput
from loadgen.protocols.outcome import GIVEN_UP, NOT_FAILED, Outcome
from loadgen.store.folder import RUN
from loadgen.store.metadata import RunMetadata
from loadgen.store.records import known
from loadgen.store.run import load
from loadgen.store.stop import StopCause

WINDOW_PARTS = 10
MIN_HANG_S = 10.0  # silent this long, and through the whole drain, a call has failed
_NEVER = np.inf  # the time of what failed or did not finish, so that it counts as slow and never as absent


@dataclass(frozen=True)
class Measurements:
    """What the metrics are computed from. Times are in seconds."""

    calls: pd.DataFrame  # the measured ones, by session, agent and call
    turns: pd.DataFrame  # by session and turn
    window_parts: pd.DataFrame  # equal parts of the window: their seconds, output tokens and joules
    stalled_share: float  # of the window


@dataclass(frozen=True)
class Trial(Measurements):
    metadata: RunMetadata
    summary: Summary
    diagnosis: Diagnosis
    costs: CostRecords | None = None  # where it had cost rounds
    out_of_time: bool = False  # the experiment's budget ended it, and our client had kept up
    saturated_host_cpu_share: float | None = None  # where the target is on loopback, and no CPU was spare

    @property
    def simulated(self) -> bool:
        return self.summary.simulated


Pair = BothArms[Trial]  # two trials that ran the same sessions


def _calls(all_calls: pd.DataFrame, drain_s: float) -> pd.DataFrame:
    calls = all_calls[all_calls["measured"]].set_index(["session", "agent", "call"])
    good = calls["outcome"] == Outcome.OK
    cut_off = calls["outcome"] == Outcome.CANCELLED
    hung = cut_off & (calls["chunks"] == 0) & (calls["duration_s"] >= max(drain_s, MIN_HANG_S))
    got_first_token = good | (cut_off & calls["ttft_s"].notna())
    chunk_gap_s = (calls["duration_s"] - calls["ttft_s"]) / (calls["chunks"] - 1)
    columns = {
        "ttft": calls["ttft_s"].where(got_first_token, _NEVER),
        "tpot": calls["tpot_s"].where(good, _NEVER),
        "failed": ~calls["outcome"].isin(NOT_FAILED) | hung,
        "cut_off": cut_off,
        "unanswered_s": calls["duration_s"].where(calls["outcome"].isin(GIVEN_UP) & calls["ttft_s"].isna()),
        "prompt": calls["prompt_tokens"].where(good),
        "cached": calls["cached_tokens"].where(good),
        "output": calls["output_tokens"].where(good),
        "chunk_gap": chunk_gap_s.where(good & (calls["chunks"] > 1)),
        "chunks": calls["chunks"],
        "start_s": calls["start_s"],
        "duration_s": calls["duration_s"],
        "replica": calls["replica"],
        "model": calls["model"],
    }
    first_attempts = ~calls.index.duplicated()
    return pd.DataFrame(columns)[first_attempts]


def _turns(calls: pd.DataFrame) -> pd.DataFrame:
    """A turn that the window's end cut between two calls was not due to finish, and is left out."""
    turns = turn_spans(calls)
    broken = turns["failed"] | turns["cancelled"]
    turn_s = (turns["end_s"] - turns["start_s"]).where(~broken, _NEVER)
    return pd.DataFrame({"turn": turn_s})[broken | turns["finished"]]


def _window_parts(analysis: Analysis) -> pd.DataFrame:
    run = analysis.run
    window = analysis.figures.window
    energy_is_ours = known(analysis.figures.energy.joules_per_output_token) is not None
    rows = []
    for start_s, end_s in pairwise(np.linspace(window.start_s, window.loaded_s, WINDOW_PARTS + 1)):
        tokens = known(output_tokens(run, run.calls, start_s, end_s, analysis.traits.chunk_tokens))
        joules = known(joules_drawn(analysis.gpus, Window(start_s, end_s, end_s))) if energy_is_ours else None
        rows.append({"seconds": end_s - start_s, "tokens": tokens, "joules": joules})
    return pd.DataFrame(rows, dtype=float)


def _cost_records(analysis: Analysis) -> CostRecords:
    engines = analysis.fleet.engines
    sizes = [engine.info.kv_tokens or 0 for engine in engines]
    kv_tokens = sum(sizes) // len(sizes) if sizes and all(sizes) else None
    return CostRecords(analysis.run.calls, len(engines), kv_tokens)


def read_trial(path: Path) -> Trial:
    return trial_of(analyse(load(path)))


def trial_of(analysis: Analysis) -> Trial:
    run = analysis.run
    budget_ended_it = bool(run.log.stopped and run.log.stopped.stop.cause is StopCause.TIME_BUDGET)
    return Trial(
        calls=_calls(run.calls, run.job.drain_s),
        turns=_turns(run.calls),
        window_parts=_window_parts(analysis),
        stalled_share=analysis.figures.stalls.share,
        metadata=run.metadata,
        summary=analysis.figures,
        diagnosis=analysis.diagnosis,
        costs=_cost_records(analysis) if run.job.cost_rounds else None,
        out_of_time=budget_ended_it and not analysis.figures.problem(ProblemKind.CLIENT),
        saturated_host_cpu_share=saturated_host_cpu_share(run),
    )


def read_arm(path: Path) -> list[Trial]:
    """A run folder, or a folder of them, in the order that they ran."""
    if (path / RUN).exists() or not path.is_dir():
        return [read_trial(path)]
    folders = sorted(file.parent for file in path.glob(f"*/{RUN}"))
    if not folders:
        hint = f" For an experiment, compare {path / 'a'} with {path / 'b'}." if (path / "a").is_dir() else ""
        raise BadInput(f"{path} is neither a run folder nor a folder of runs.{hint}")
    return sorted(map(read_trial, folders), key=lambda trial: trial.metadata.job.epoch)
