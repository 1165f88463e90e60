"""What a comparison keeps of one run."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.gpu.energy import energy
from loadgen.analysis.latency import calls as latency
from loadgen.analysis.summary import Analysis, analyse
from loadgen.analysis.window import Window, measured_window, output_tokens
from loadgen.errors import BadInput
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.store.folder import RUN
from loadgen.store.records import Unknown
from loadgen.store.run import Run, load

BLOCKS = 10
MIN_HANG_S = 10.0  # silent this long, and through the whole drain, a call has failed
SLOW = np.inf  # a call that failed or never finished


@dataclass(frozen=True)
class Trial:
    description: dict[str, Any]
    summary: dict[str, Any]
    calls: pd.DataFrame  # by session, agent and call
    turns: pd.DataFrame  # by session and turn
    blocks: pd.DataFrame  # equal parts of the window: seconds, tokens and joules

    @property
    def simulated(self) -> bool:
        return bool(self.summary["simulated"])


def _calls(run: Run) -> pd.DataFrame:
    calls = run.calls[run.calls["measured"]].set_index(["session", "agent", "call"])
    good, cut = calls["outcome"] == OK, calls["outcome"] == CANCELLED
    hung = cut & (calls["chunks"] == 0) & (calls["duration_s"] >= max(run.job.drain_s, MIN_HANG_S))
    columns = {
        "ttft": calls["ttft_s"].where(good | (cut & calls["ttft_s"].notna()), SLOW),
        "tpot": calls["tpot_s"].where(good, SLOW),
        "failed": ~(good | cut) | hung,
        **{name: calls[f"{name}_tokens"].where(good) for name in ("prompt", "cached", "output")},
        "gap": ((calls["duration_s"] - calls["ttft_s"]) / (calls["chunks"] - 1)).where(good & (calls["chunks"] > 1)),
        **{name: calls[name] for name in ("start_s", "duration_s", "replica", "chunks")},
        "gateway": calls["gateway_s"].where(good),
    }
    return pd.DataFrame(columns)[~calls.index.duplicated()]


def _turns(run: Run) -> pd.DataFrame:
    """A turn that the window's end cut between two calls was not due to finish, and is left out."""
    spans = latency.spans(run.calls, "turn")
    broken = spans["failed"] | spans["cancelled"]
    return pd.DataFrame({"turn": (spans["end_s"] - spans["start_s"]).where(~broken, SLOW)})[broken | spans["finished"]]


def _blocks(analysis: Analysis) -> pd.DataFrame:
    run, gpus = analysis.run, analysis.gpus
    window = measured_window(run)
    edges, rows = np.linspace(window.start_s, window.loaded_s, BLOCKS + 1), []
    with_energy = analysis.summary["energy"]["joules_per_output_token"] is not None
    for start_s, end_s in pairwise(edges):
        joules = energy(gpus, Window(start_s, end_s, end_s))["joules"] if with_energy else np.nan
        rows.append(
            [end_s - start_s, output_tokens(run, run.calls, start_s, end_s, analysis.traits.chunk_tokens), joules]
        )
    values = [[np.nan if isinstance(value, Unknown) else value for value in row] for row in rows]
    return pd.DataFrame(values, columns=["seconds", "tokens", "joules"], dtype=float)


def read_trial(path: Path) -> Trial:
    analysis = analyse(load(path))
    run = analysis.run
    return Trial(run.description, analysis.summary, _calls(run), _turns(run), _blocks(analysis))


def read_arm(path: Path) -> list[Trial]:
    """A run folder, or a folder of them, in the order that they ran."""
    if (path / RUN).exists() or not path.is_dir():
        return [read_trial(path)]
    if not (folders := sorted(file.parent for file in path.glob(f"*/{RUN}"))):
        hint = f" For an experiment, compare {path / 'a'} with {path / 'b'}." if (path / "a").is_dir() else ""
        raise BadInput(f"{path} is neither a run folder nor a folder of runs.{hint}")
    return sorted(map(read_trial, folders), key=lambda trial: trial.description["job"]["epoch"])
