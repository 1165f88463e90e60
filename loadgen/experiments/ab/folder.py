"""The comparison of a finished `ab` experiment, from its folder alone."""

import shlex
from pathlib import Path

from loadgen.analysis.comparison import verdict
from loadgen.analysis.comparison.earlier import COMPARISON, read_object, tolerance_of
from loadgen.analysis.comparison.judgement import Judgement
from loadgen.analysis.comparison.trial import read_arm
from loadgen.errors import BadInput
from loadgen.experiments.ab.design import ARMS
from loadgen.experiments.ab.experiment import STATE
from loadgen.store.folder import RUN


def is_experiment(path: Path) -> bool:
    return (path / STATE).exists()


def _what_to_run(path: Path, why: str) -> BadInput:
    resume = shlex.join(["--resume", "--out", str(path)])
    advice = f"{path} holds an `ab` experiment, but {why}. Repeat its `loadgen ab` command with {resume}"
    if all(any(path.glob(f"{arm}/*/{RUN}")) for arm in ARMS):
        compare = shlex.join(["loadgen", "compare", *(str(path / arm) for arm in ARMS)])
        advice += f", or judge the trials so far, giving any --tolerance again, with: {compare}"
    return BadInput(advice)


def rebuild_comparison(path: Path) -> Judgement:
    """Only the last comparison.json holds the tolerance, and shows that the experiment came to its end."""
    state = read_object(path / STATE) or {}
    earlier = read_object(path / COMPARISON) or {}
    try:
        done = {path / arm / f"{trial + 1:02d}" for trial, arm in state["done"]}
        tolerance = tolerance_of(earlier)
        concluded_trials = earlier["trials"]
    except (KeyError, TypeError, ValueError, AttributeError):
        raise _what_to_run(path, f"it did not finish, or its {STATE} or {COMPARISON} is lost") from None
    if not concluded_trials:
        raise _what_to_run(path, f"it ended without a verdict, for the reason that its {COMPARISON} gives")
    present = {file.parent for arm in ARMS for file in path.glob(f"{arm}/*/{RUN}")}
    if present != done or len(done) != len(ARMS) * concluded_trials:
        raise _what_to_run(path, "its trials are not the finished ones that its last verdict rested on")
    base, new = (read_arm(path / arm) for arm in ARMS)
    comparison = verdict.compare(base, new, tolerance)
    if proof := state.get("proof"):
        comparison["notes"].insert(0, proof)
    return Judgement(comparison, verdict.pair_up(base, new))
