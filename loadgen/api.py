"""The Python interface: run a workload, load a run as tables, compare two. docs/integrating.md describes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import read_arm
from loadgen.analysis.comparison.verdict import compare_arms
from loadgen.analysis.summary import analyse
from loadgen.config.settings import resolve
from loadgen.config.validation import validate
from loadgen.experiments.run import run_workload
from loadgen.mirror.verdict import compare_if_mirrored
from loadgen.report.run.files import write_reports
from loadgen.report.run.progress import Progress
from loadgen.store.records import to_json
from loadgen.store.run import load as load_run
from loadgen.store.samples import Sample


@dataclass(frozen=True)
class Results:
    path: Path
    summary: dict[str, Any]  # as summary.json
    calls: pd.DataFrame  # a row for each attempt; the figures come from those that are `measured`
    turns: pd.DataFrame
    timeline: pd.DataFrame
    samples: pd.DataFrame  # telemetry: a row for each reading of each engine, gateway and GPU


def _samples_table(samples: list[Sample]) -> pd.DataFrame:
    rows = []
    for sample in samples:
        origin = {"at_s": sample.at_s, "source": sample.source, "kind": sample.kind.value, "unit": sample.component}
        rows.append(origin | sample.values)
    return pd.DataFrame(rows)


def load(path: str | Path) -> Results:
    """Read a run folder. Nothing is written."""
    stored_run = load_run(Path(path))
    analysis = analyse(stored_run)
    return Results(
        path=stored_run.path,
        summary=analysis.figures.to_json(),
        calls=stored_run.calls,
        turns=analysis.turns,
        timeline=analysis.timeline,
        samples=_samples_table(stored_run.telemetry.samples),
    )


def run(workload: str | Path | None = None, **settings: Any) -> Results:
    """As `loadgen run`, whose flags are the settings. The load comes from processes of its own."""
    layer = {}
    for name, value in (settings | {"workload": workload}).items():
        if value is not None:
            layer[name] = str(value) if isinstance(value, Path) else value
    finished = run_workload(resolve(layer), Progress())
    write_reports(finished.path, finished.stop_reason)
    if finished.was_interrupted:
        raise KeyboardInterrupt
    return load(finished.path)


def _folder_of(arm: Results | str | Path) -> Path:
    return arm.path if isinstance(arm, Results) else Path(arm)


def compare(base: Results | str | Path, new: Results | str | Path, **tolerance: float) -> dict[str, Any]:
    """As comparison.json. Each arm is a run or a folder of runs, or the two are a mirror's primary and shadow."""
    base_path = _folder_of(base)
    new_path = _folder_of(new)
    limits = validate(Tolerance, tolerance, "tolerance")
    comparison = compare_if_mirrored(base_path, new_path, limits)
    if comparison is None:
        comparison = compare_arms(read_arm(base_path), read_arm(new_path), limits)
    return dict(to_json(comparison))
