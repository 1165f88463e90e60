"""Reading a mirror back: its sides, its counts, and the rules of its verdict."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loadgen.analysis.comparison.earlier import COMPARISON, read_object, tolerance_of
from loadgen.analysis.comparison.mirror_rules import MirrorRules
from loadgen.config.validation import validate
from loadgen.errors import BadInput
from loadgen.mirror.settings import SIDES
from loadgen.store import folder
from loadgen.store.mirror import COUNTS_EVENT, MIRROR, MirrorCounts
from loadgen.store.run import Run, load
from loadgen.traces.own import CAPTURE

_DAMAGED = (KeyError, TypeError, ValueError, AttributeError)


def _sides_in(command: str) -> list[str]:
    return [side for side in SIDES if f"--{side}" in shlex.split(command)]


@dataclass(frozen=True)
class StoredSide:
    """It is known by what it holds, since its folder may have been moved or renamed."""

    path: Path
    name: str  # primary or shadow
    command: str
    epoch: float  # when its mirror started
    rules: MirrorRules | None  # release 0.1 did not store them
    counts: dict[str, Any] | None  # likewise, and a mirror that was killed stores none
    records: int  # lines of calls.jsonl

    def same_mirror(self, other: "StoredSide") -> bool:
        return self.epoch == other.epoch and self.command == other.command

    @property
    def has_partner(self) -> bool:
        """Whether its mirror had the other side too."""
        return len(_sides_in(self.command)) == len(SIDES)

    def bears_out(self, counts: MirrorCounts) -> bool:
        counted = counts.calls if self.name == "primary" else counts.copied
        return self.records <= counted if counts.recording_failed else self.records == counted


@dataclass(frozen=True)
class StoredMirror:
    sides: dict[str, StoredSide]  # by name
    counts: MirrorCounts | None  # None where they are lost, or do not fit the records
    rules: MirrorRules | None  # None where they are lost


def _name_in_release_0_1(run: Run) -> str:
    """That release did not name its sides, but only a shadow has priming calls or a record of our own lag."""
    sides = _sides_in(run.description["command"])
    if len(sides) == 1:
        return sides[0]
    if run.event("client") or (run.calls["phase"] == "prime").any():
        return "shadow"
    return "shadow" if run.calls.empty and run.path.resolve().name == "shadow" else "primary"


def is_side(path: Path) -> bool:
    description = read_object((path.parent if path.is_file() else path) / folder.RUN) or {}
    with suppress(*_DAMAGED):
        return "mirror" in description["job"]["workload"]
    return False


def sides_under(path: Path) -> list[Path]:
    return [file.parent for file in sorted(path.glob(f"*/{folder.RUN}")) if is_side(file.parent)]


def is_mirror(path: Path) -> bool:
    if (path / folder.RUN).exists():
        return False
    return (path / MIRROR).exists() or (path / CAPTURE).exists() or bool(sides_under(path))


def read_side(path: Path) -> StoredSide:
    run = load(path)
    file = run.path / folder.RUN
    try:
        own = run.description.get("mirror")
        return StoredSide(
            path=run.path,
            name=own["side"] if own else _name_in_release_0_1(run),
            command=run.description["command"],
            epoch=run.job.epoch,
            rules=validate(MirrorRules, own["rules"], str(file)) if own else None,
            counts=run.event(COUNTS_EVENT),
            records=len(run.calls),
        )
    except _DAMAGED:
        raise BadInput(f"{file} is damaged, or was not written by loadgen.") from None


def _fitting_counts(stored: dict[str, Any] | None, sides: list[StoredSide]) -> MirrorCounts | None:
    try:
        counts = MirrorCounts.from_dict(stored or {})
    except _DAMAGED:
        return None
    return counts if all(side.bears_out(counts) for side in sides) else None


def _describes(state: dict[str, Any], side: StoredSide) -> bool:
    """Whether a mirror.json is that of this side's mirror. Release 0.1 stored no epoch in it."""
    return state.get("command") == side.command and state.get("epoch", side.epoch) == side.epoch


def _rules_in_release_0_1(home: Path) -> MirrorRules | None:
    """That release kept them only in the verdict itself."""
    comparison = read_object(home / COMPARISON) or {}
    try:
        if comparison["mirror"].get("rules_known") is False:
            return None
        if "rules" in comparison["mirror"]:  # it has been rebuilt since
            return MirrorRules.model_validate(comparison["mirror"]["rules"])
        load = comparison["mirror"]["load"]
        replicas = {f"{side}_replicas": load[side]["replicas"] for side in SIDES}
        return MirrorRules(tolerance=tolerance_of(comparison), replicas_assumed=load["replicas_assumed"], **replicas)
    except _DAMAGED:
        return None


def assemble(sides: list[StoredSide], homes: list[Path]) -> StoredMirror:
    """From sides of one mirror. `homes` are the folders in which its mirror.json may be."""
    counts = None
    rules = next((side.rules for side in sides if side.rules), None)
    for home in homes:
        state = read_object(home / MIRROR) or {}
        if counts is None and all(_describes(state, side) for side in sides):
            counts = _fitting_counts(state, sides)
            rules = rules or _rules_in_release_0_1(home)
    for side in sides:
        counts = counts or _fitting_counts(side.counts, sides)
    return StoredMirror({side.name: side for side in sides}, counts, rules)


def read_mirror(path: Path) -> StoredMirror:
    """A mirror's whole folder."""
    sides = [read_side(side) for side in sides_under(path)]
    names = [side.name for side in sides]
    if len(set(names)) < len(names) or not all(side.same_mirror(sides[0]) for side in sides):
        raise BadInput(f"{path} holds sides that are not one mirror's primary and shadow. Report on each by itself.")
    command = sides[0].command if sides else str((read_object(path / MIRROR) or {}).get("command", ""))
    for name in _sides_in(command):
        if name not in names:
            raise BadInput(
                f"The mirror in {path} had a {name}, but {path / name / folder.RUN} is missing or damaged. "
                "If a side was moved, give both to: loadgen compare PRIMARY SHADOW"
            )
    return assemble(sides, [path])
