"""What a mirror leaves when its window ends, and `report` builds again: each side's report, and the verdict."""

import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from loadgen.analysis.comparison.mirrored import COUNTS_LOST
from loadgen.analysis.comparison.result import Comparison
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.gpu.cost import Prices
from loadgen.errors import BadInput, ExitStatus
from loadgen.mirror.settings import MirrorSettings
from loadgen.mirror.state_file import StateFile
from loadgen.mirror.stored import StoredMirror, agreeing_counts, read_mirror
from loadgen.mirror.verdict import describe_counts, judge
from loadgen.report.comparison.files import PAGE, write_comparison
from loadgen.report.comparison.terminal import show_comparison
from loadgen.report.run.files import write_reports
from loadgen.report.words import plain
from loadgen.store import folder
from loadgen.store.mirror import MirrorCounts
from loadgen.store.records import to_json


@dataclass(frozen=True)
class MirrorResult:
    path: Path
    counts: MirrorCounts | None  # None where they are lost
    state: StateFile
    comparison: Comparison | None  # where there was a shadow

    @property
    def status(self) -> int:
        if self.comparison:
            return self.comparison.exit_status
        return ExitStatus.OK if self.counts and not self.counts.recording_failed else ExitStatus.INCONCLUSIVE

    def show(self, as_json: bool) -> None:
        if as_json:
            content = to_json(self.comparison) if self.comparison else self.state.content
            sys.stdout.write(folder.pretty(content).decode())
        elif self.comparison:
            show_comparison(self.comparison)
            print(f"Results are in {plain(self.path)}: open {PAGE} for the whole report.")
        else:
            print(plain(" ".join(describe_counts(self.counts))), f"The capture is in {plain(self.path)}.")


def _write_reports(path: Path, mirror: StoredMirror, state: StateFile, prices: Prices | None) -> MirrorResult:
    for side in mirror.sides:
        write_reports(side.path, prices=prices)
    if not mirror.shadow:
        return MirrorResult(path, mirror.counts, state, None)
    comparison = judge(mirror, Tolerance())
    try:
        write_comparison(path, comparison)
    except BadInput as error:  # on a full disk, the verdict can still be printed
        with suppress(OSError):
            print(f"loadgen: {plain(error)}", file=sys.stderr)
    return MirrorResult(path, mirror.counts, state, comparison)


def rebuild(path: Path, prices: Prices | None = None) -> MirrorResult:
    """From a mirror's folder alone. Its raw files and mirror.json are left as they are."""
    mirror = read_mirror(path)
    state = StateFile.read(path).with_counts(mirror.counts) if mirror.counts else StateFile.without_counts(COUNTS_LOST)
    return _write_reports(path, mirror, state, prices)


def conclude(settings: MirrorSettings, path: Path, epoch: float, counts: MirrorCounts) -> MirrorResult:
    """For a mirror whose recording has just ended."""
    state = StateFile.of(settings, epoch, counts)
    with suppress(OSError):
        state.write(path)
    mirror = read_mirror(path)
    if agreeing_counts(counts, mirror.sides):
        mirror = replace(mirror, counts=counts)  # a full disk may have kept them out of every file
    return _write_reports(path, mirror, state, prices=None)
