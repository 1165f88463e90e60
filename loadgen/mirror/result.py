"""What a mirror leaves when its window ends, and `report` builds again: each side's report, and the verdict."""

import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loadgen.analysis.comparison.earlier import read_object
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.errors import BadInput
from loadgen.mirror import status
from loadgen.mirror.settings import MirrorSettings
from loadgen.mirror.stored import StoredMirror, read_mirror
from loadgen.mirror.verdict import account, judge
from loadgen.report import terminal, words
from loadgen.report.comparison import files as comparison_files
from loadgen.report.run import files
from loadgen.store import folder
from loadgen.store.mirror import MIRROR, MirrorCounts


@dataclass(frozen=True)
class Result:
    path: Path
    counts: MirrorCounts | None
    state: dict[str, Any]  # mirror.json
    comparison: dict[str, Any] | None  # comparison.json, where there was a shadow

    @property
    def status(self) -> int:
        if self.comparison:
            return comparison_files.STATUSES[self.comparison["verdict"]]
        return status.FINE if self.counts and not self.counts.recording_failed else status.NO_RESULT

    def show(self, as_json: bool) -> None:
        if as_json:
            sys.stdout.write(folder.pretty(self.comparison or self.state).decode())
        elif self.comparison:
            terminal.show_comparison(self.comparison)
            print(f"Results are in {words.plain(self.path)}: open {comparison_files.PAGE} for the whole report.")
        else:
            print(words.plain(" ".join(account(self.counts))), f"The capture is in {words.plain(self.path)}.")


def _build(path: Path, mirror: StoredMirror, state: dict[str, Any], prices: dict[str, float] | None) -> Result:
    for side in mirror.sides.values():
        files.rebuild(side.path, prices=prices)
    if "shadow" not in mirror.sides:
        return Result(path, mirror.counts, state, None)
    judgement = judge(mirror, Tolerance())
    try:
        comparison_files.write(path, judgement.comparison, judgement.pairs)
    except BadInput as error:
        with suppress(OSError):
            print(f"loadgen: {words.plain(error)}", file=sys.stderr)
    return Result(path, mirror.counts, state, judgement.comparison)


def rebuild(path: Path, prices: dict[str, float] | None = None) -> Result:
    """From a mirror's folder alone. Its raw files and mirror.json are left as they are."""
    mirror = read_mirror(path)
    if mirror.counts:
        state = (read_object(path / MIRROR) or {"format_version": folder.FORMAT_VERSION}) | mirror.counts.to_dict()
    else:
        unknown = dict.fromkeys(MirrorCounts().to_dict())
        state = {"format_version": folder.FORMAT_VERSION} | unknown | {"missing": {"calls": account(None)[0]}}
    return _build(path, mirror, state, prices)


def conclude(settings: MirrorSettings, path: Path, epoch: float, counts: MirrorCounts, as_json: bool) -> int:
    """The exit status."""
    heading = {"format_version": folder.FORMAT_VERSION, "command": settings.command(), "sample": settings.sample}
    state = heading | counts.to_dict() | {"epoch": epoch, "rules": settings.rules.model_dump()}
    with suppress(OSError):
        folder.replace_file(path / MIRROR, folder.pretty(state))
    mirror = read_mirror(path)
    if all(side.bears_out(counts) for side in mirror.sides.values()):
        mirror = replace(mirror, counts=counts)  # a full disk may have kept them out of every file
    result = _build(path, mirror, state, None)
    result.show(as_json)
    return result.status
