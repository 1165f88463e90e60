"""A mirror's verdict from its stored sides. The mirror itself, `report` and `compare` all get it here."""

import shlex
from pathlib import Path

from loadgen.analysis.comparison import mirrored, verdict
from loadgen.analysis.comparison.judgement import Judgement
from loadgen.analysis.comparison.mirror_rules import MirrorRules
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import read_arm, read_trial
from loadgen.errors import BadInput
from loadgen.mirror import stored
from loadgen.mirror.stored import StoredMirror
from loadgen.store.mirror import MirrorCounts

_UNPAIRED = (
    "These were copies from another proxy. We never saw the primary's answers, so no call can be paired and there is "
    "no verdict. The shadow's own report is in its folder."
)
_NOT_ONE_MIRROR = (
    "{what}, so they did not serve the same calls and there is no verdict. Compare one mirror's primary with its "
    "shadow, or send one capture to both fleets with `loadgen replay` and compare those runs."
)
_RULES_LOST = (
    "This mirror's own tolerance and replica counts are lost: its release kept them only in comparison.json. The "
    "verdict uses the defaults, or --tolerance, and the engines in /metrics, so it may differ from the mirror's."
)


def account(counts: MirrorCounts | None) -> list[str]:
    """What became of the calls, in sentences."""
    if counts is None:
        return [mirrored.COUNTS_LOST]
    lines = [f"{counts.calls:,} calls were seen, {counts.copied:,} copied, and {counts.dropped:,} dropped."]
    lines += [f"{count:,} calls were not copied: {why}." for why, count in counts.not_copied.items()]
    lines += [f"{count:,} calls were only forwarded: {why}." for why, count in counts.unrecorded.items()]
    lines += [
        f"{count:,} answers of the {side} were too large to keep or could not be decoded, and are left out."
        for side, count in counts.unread_answers.items()
    ]
    return lines + ([f"Recording stopped early: {counts.recording_failed}."] if counts.recording_failed else [])


def _paired(mirror: StoredMirror, tolerance: Tolerance) -> Judgement:
    rules = (mirror.rules or MirrorRules()).overridden(tolerance)
    primary = read_trial(mirror.sides["primary"].path)
    shadow = read_trial(mirror.sides["shadow"].path)
    judgement = mirrored.compare(primary, shadow, rules, mirror.counts)
    judgement.comparison["mirror"] |= {"rules": rules.model_dump(), "rules_known": mirror.rules is not None}
    if mirror.rules is None:
        judgement.comparison["notes"].insert(0, _RULES_LOST)
    return judgement


def judge(mirror: StoredMirror, tolerance: Tolerance) -> Judgement:
    """For a mirror that had a shadow. The limits that were given in `tolerance` replace the mirror's own."""
    if "primary" in mirror.sides:
        judgement = _paired(mirror, tolerance)
    else:
        simulated = read_trial(mirror.sides["shadow"].path).summary["simulated"]
        judgement = Judgement(verdict.withheld(_UNPAIRED, simulated) | {"mirror": {}}, [])
    if mirror.counts:
        judgement.comparison["notes"][:0] = account(mirror.counts)
        judgement.comparison["mirror"] |= mirror.counts.to_dict()
    return judgement


def _withheld(what: str, base: Path, new: Path) -> Judgement:
    simulated = any(trial.summary["simulated"] for arm in (base, new) for trial in read_arm(arm))
    return Judgement(verdict.withheld(_NOT_ONE_MIRROR.format(what=what), simulated), [])


def _compare_sides(base: Path, new: Path, tolerance: Tolerance) -> Judgement:
    sides = [stored.read_side(base), stored.read_side(new)]
    first, second = sides
    if not first.same_mirror(second):
        return _withheld("These are sides of two different mirrors", base, new)
    if first.name == second.name:
        raise BadInput(f"{base} and {new} are both the {first.name} of one mirror. Give its primary, then its shadow.")
    if first.name == "shadow":
        command = shlex.join(["loadgen", "compare", str(new), str(base)])
        raise BadInput(
            f"{base} is the mirror's shadow, and a mirror is judged with its primary as base. Run: {command}"
        )
    homes = [path.parent for side in sides for path in (side.path.resolve(), side.path.absolute())]
    return judge(stored.assemble(sides, homes), tolerance)


def _refuse_a_side_that_never_was(given: Path, other: Path) -> None:
    if not other.exists() and stored.is_side(given) and not (side := stored.read_side(given)).has_partner:
        raise BadInput(
            f"There is no {other}. The mirror that wrote {given} had only a {side.name}, so it has no verdict. "
            f"For that side's figures, run: loadgen report {shlex.quote(str(given))}"
        )


def compare_mirrored(base: Path, new: Path, tolerance: Tolerance) -> Judgement | None:
    """None if neither is a mirror's traffic, so that the rules for ordinary runs apply."""
    for given, other in ((base, new), (new, base)):
        _refuse_a_side_that_never_was(given, other)
        if stored.is_mirror(given):
            raise BadInput(
                f"{given} holds a mirror, whose sides are not trials of one arm. For its verdict, run: "
                f"loadgen report {shlex.quote(str(given))}"
            )
    if stored.is_side(base) and stored.is_side(new):
        return _compare_sides(base, new, tolerance)
    if stored.is_side(base) or stored.is_side(new):
        return _withheld("Only one of these is a side of a mirror", base, new)
    return None
