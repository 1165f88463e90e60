"""The comparison of an `ab` experiment's arms, from its folder."""

import shlex
from pathlib import Path

from pydantic import TypeAdapter

from loadgen.analysis.comparison.earlier import COMPARISON, read_earlier_verdict
from loadgen.analysis.comparison.result import Comparison
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import read_arm
from loadgen.analysis.comparison.verdict import compare_arms
from loadgen.errors import BadInput
from loadgen.experiments.ab.state import AbState, Arm
from loadgen.store.folder import RUN, read_object


def compare_trials(path: Path, state: AbState, tolerance: Tolerance) -> Comparison:
    comparison = compare_arms(read_arm(path / Arm.A), read_arm(path / Arm.B), tolerance)
    if state.proof:
        return comparison.with_notes_first([state.proof])
    return comparison


def _trial_folders(path: Path, arm: Arm) -> list[Path]:
    return [file.parent for file in path.glob(f"{arm}/*/{RUN}")]


def _read_state(path: Path) -> AbState | None:
    """None if the file is missing or damaged."""
    try:
        return TypeAdapter(AbState).validate_python(read_object(path / AbState.FILE))
    except ValueError:
        return None


def _cannot_rebuild(path: Path, why: str) -> BadInput:
    resume = shlex.join(["--resume", "--out", str(path)])
    advice = f"{path} holds an `ab` experiment, but {why}. Repeat its `loadgen ab` command with {resume}"
    if all(_trial_folders(path, arm) for arm in Arm):
        compare = shlex.join(["loadgen", "compare", str(path / Arm.A), str(path / Arm.B)])
        advice += f", or judge the trials so far, giving any --tolerance again, with: {compare}"
    return BadInput(advice)


def rebuild_comparison(path: Path) -> Comparison:
    """Only the last comparison.json holds the tolerance, and shows that the experiment came to its end."""
    state = _read_state(path)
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
