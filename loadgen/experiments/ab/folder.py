"""The comparison of an `ab` experiment's arms, from its folder."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from loadgen.analysis.comparison.earlier import COMPARISON, read_earlier_verdict
from loadgen.analysis.comparison.result import Comparison
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import Trial, read_arm, read_trial
from loadgen.analysis.comparison.verdict import compare_arms
from loadgen.errors import BadInput
from loadgen.experiments.ab.state import AbState, Arm, TrialId
from loadgen.store.folder import RUN, read_object


def concluded(comparison: Comparison, state: AbState) -> Comparison:
    """With what the experiment knows beyond its trials."""
    if state.proof:
        comparison = comparison.with_notes_first([state.proof])
    if conclusion := state.conclusion:
        load = conclusion.load or comparison.load
        return replace(comparison, prediction=conclusion.prediction, budget=conclusion.time, load=load)
    return comparison


def compare_trials(path: Path, state: AbState, tolerance: Tolerance) -> Comparison:
    return concluded(compare_arms(read_arm(path / Arm.A), read_arm(path / Arm.B), tolerance), state)


def _trial_folders(path: Path, arm: Arm) -> list[Path]:
    return [file.parent for file in path.glob(f"{arm}/*/{RUN}")]


def _read_state(path: Path) -> AbState | None:
    """None if the file is missing or damaged."""
    try:
        return TypeAdapter(AbState).validate_python(read_object(path / AbState.FILE))
    except ValueError:
        return None


def _finished_trials(path: Path, state: AbState, arm: Arm) -> list[Trial]:
    """Those that have a partner. A budget may end between the two of a pair."""
    return [read_trial(TrialId(pair, arm).folder(path)) for pair in range(state.finished_pairs)]


def read_named_arms(folders: list[Path]) -> dict[str, list[Trial]]:
    """By as much of each path as tells them apart. An experiment gives both of its arms."""
    paths = [folder.resolve() for folder in folders]
    if len(set(paths)) < len(paths):
        raise BadInput("One folder is given twice. Give each only once.")
    root = os.path.commonpath([path.parent for path in paths])
    arms = {}
    for folder, path in zip(folders, paths, strict=True):
        name = str(path.relative_to(root))
        state = _read_state(folder)
        if not state:
            arms[name] = read_arm(folder)
        elif state.finished_pairs:
            arms |= {f"{name}/{arm}": _finished_trials(folder, state, arm) for arm in Arm}
        else:
            raise BadInput(f"The experiment in {folder} finished no pair of trials.")
    return arms


def _cannot_rebuild(path: Path, why: str) -> BadInput:
    resume = shlex.join(["--resume", "--out", str(path)])
    advice = f"{path} holds an `ab` experiment, but {why}. Repeat its `loadgen ab` command with {resume}"
    if all(_trial_folders(path, arm) for arm in Arm):
        compare = shlex.join(["loadgen", "compare", str(path / Arm.A), str(path / Arm.B)])
        advice += f", or judge the trials so far, giving any --tolerance again, with: {compare}"
    return BadInput(advice)


def rebuild_comparison(path: Path) -> Comparison:
    """Without a budget, only the last comparison.json holds the tolerance, and shows that the experiment ended."""
    state = _read_state(path)
    if state and state.conclusion and state.design.has_budget:
        base, new = (_finished_trials(path, state, arm) for arm in Arm)
        return concluded(compare_arms(base, new, Tolerance.model_validate(state.conclusion.tolerance)), state)
    earlier = read_earlier_verdict(path)
    if not state or not earlier:
        raise _cannot_rebuild(path, f"it did not finish, or its {AbState.FILE} or {COMPARISON} is lost")
    if not earlier.trials:
        raise _cannot_rebuild(path, f"it ended without a verdict, for the reason that its {COMPARISON} gives")
    finished = {trial.folder(path) for trial in state.done}
    present = {folder for arm in Arm for folder in _trial_folders(path, arm)}
    if present != finished or len(finished) != len(Arm) * earlier.trials:
        raise _cannot_rebuild(path, "its trials are not the finished ones that its last verdict rested on")
    return compare_trials(path, state, earlier.tolerance)
