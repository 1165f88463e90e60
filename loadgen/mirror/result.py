"""What a mirror leaves when its window ends: each side's report, and the verdict."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from loadgen.analysis.comparison import mirrored, verdict
from loadgen.analysis.comparison.metrics import Pairs
from loadgen.analysis.comparison.trial import read_trial
from loadgen.errors import BadInput
from loadgen.mirror.settings import SIDES, MirrorSettings
from loadgen.report import comparison_files, files, terminal, words
from loadgen.store import folder

STATE = "mirror.json"
_UNPAIRED = (
    "These were copies from another proxy. We never saw the primary's answers, so no call can be paired and there is "
    "no verdict. The shadow's own report is in its folder."
)


def _account(counts: dict[str, Any]) -> list[str]:
    lines = [f"{counts['calls']:,} calls were seen, {counts['copied']:,} copied, and {counts['dropped']:,} dropped."]
    lines += [f"{count:,} calls were not copied: {why}." for why, count in counts["not_copied"].items()]
    lines += [f"{count:,} calls were only forwarded: {why}." for why, count in counts["unrecorded"].items()]
    return lines + ([f"Recording stopped early: {counts['recording_failed']}."] if counts["recording_failed"] else [])


def _comparison(settings: MirrorSettings, path: Path, counts: dict[str, Any]) -> tuple[dict[str, Any], Pairs]:
    shadow = read_trial(path / "shadow")
    if not settings.primary:
        return verdict.withheld(_UNPAIRED, shadow.summary["simulated"]), []
    replicas = (settings.primary_replicas, settings.shadow_replicas)
    return mirrored.compare(read_trial(path / "primary"), shadow, replicas, counts, settings.tolerance)


def conclude(settings: MirrorSettings, path: Path, counts: dict[str, Any], as_json: bool) -> int:
    """The exit status."""
    state: dict[str, Any] = {
        "format_version": folder.FORMAT_VERSION,
        "command": settings.command(),
        "sample": settings.sample,
    } | counts
    with suppress(OSError):
        folder.replace_file(path / STATE, folder.pretty(state))
    for side in (side for side in SIDES if getattr(settings, side)):
        files.rebuild(path / side)
    status = 3 if counts["recording_failed"] else 0
    if settings.shadow:
        state, pairs = _comparison(settings, path, counts)
        state["notes"][:0], state["mirror"] = _account(counts), state.get("mirror", {}) | counts
        status = comparison_files.STATUSES[state["verdict"]]
        try:
            comparison_files.write(path, state, pairs)
        except BadInput as error:
            print(f"loadgen: {words.plain(error)}", file=sys.stderr)
    if as_json:
        sys.stdout.write(folder.pretty(state).decode())
    elif settings.shadow:
        terminal.show_comparison(state)
        print(f"Results are in {words.plain(path)}: open {comparison_files.PAGE} for the whole report.")
    else:
        print(" ".join(_account(counts)), f"The capture is in {words.plain(path)}.")
    return status
