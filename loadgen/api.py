"""The Python interface: run a workload, load a run as tables, compare two. docs/integrating.md describes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from loadgen.analysis.comparison import verdict
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import read_arm
from loadgen.analysis.summary import analyse
from loadgen.config.settings import resolve
from loadgen.config.validation import validate
from loadgen.errors import INTERRUPTED
from loadgen.experiments import run as experiment
from loadgen.mirror.verdict import compare_mirrored
from loadgen.report.run import files
from loadgen.report.run.progress import Progress
from loadgen.store import run as stored


@dataclass(frozen=True)
class Results:
    path: Path
    summary: dict[str, Any]  # as summary.json
    calls: pd.DataFrame  # a row for each attempt; the figures come from those that are `measured`
    turns: pd.DataFrame
    timeline: pd.DataFrame
    samples: pd.DataFrame  # telemetry: a row for each reading of each engine, gateway and GPU


def load(path: str | Path) -> Results:
    """Read a run folder. Nothing is written."""
    found = stored.load(Path(path))
    analysis, keys = analyse(found), ("at_s", "source", "kind", "unit")
    samples = pd.DataFrame(
        {name: each[name] for name in keys} | each["values"] for each in found.samples if "values" in each
    )
    return Results(found.path, analysis.summary, found.calls, analysis.turns, analysis.timeline, samples)


def run(workload: str | Path | None = None, **settings: Any) -> Results:
    """As `loadgen run`, whose flags are the settings. The load comes from processes of its own."""
    given = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in (settings | {"workload": workload}).items()
    }
    path, stop_reason = experiment.run(
        resolve({name: value for name, value in given.items() if value is not None}), Progress()
    )
    files.rebuild(path, stop_reason)
    if stop_reason == INTERRUPTED:
        raise KeyboardInterrupt
    return load(path)


def compare(base: Results | str | Path, new: Results | str | Path, **tolerance: float) -> dict[str, Any]:
    """As comparison.json. Each arm is a run or a folder of runs, or the two are a mirror's primary and shadow."""
    base_path, new_path = (arm.path if isinstance(arm, Results) else Path(arm) for arm in (base, new))
    limits = validate(Tolerance, tolerance, "tolerance")
    if mirrored := compare_mirrored(base_path, new_path, limits):
        return mirrored.comparison
    return verdict.compare(read_arm(base_path), read_arm(new_path), limits)
