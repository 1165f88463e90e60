"""The tool checks: unforced calls that need a tool.

The load forces its lengths and scripts its tools, which would hide an engine that broke stopping or tool calling.
A few calls show a break, not a small drift.
"""

import scipy

from loadgen.analysis.comparison.arms import BothArms, by_arm
from loadgen.analysis.comparison.metric import Verdict
from loadgen.analysis.comparison.result import Behaviour, Check, CheckName
from loadgen.analysis.comparison.trial import Pair
from loadgen.analysis.stats.percentiles import median
from loadgen.protocols.outcome import NOT_THE_MODEL
from loadgen.store.metadata import ToolCheck

_SIGNIFICANT = 0.05
_ALLOWED_DROP = 0.2  # of the calls
_ALLOWED_LENGTH = 2.0  # times, either way


def _judge_share(good: BothArms[int], calls: BothArms[int]) -> Verdict:
    """Whether a smaller share of the new arm's calls were good."""
    table = [[good.base, calls.base - good.base], [good.new, calls.new - good.new]]
    if scipy.stats.fisher_exact(table, alternative="greater").pvalue < _SIGNIFICANT:
        return Verdict.REGRESSION
    if not good.new:
        return Verdict.INCONCLUSIVE if good.base else Verdict.NOT_MEASURED
    drop = good.base / calls.base - good.new / calls.new
    return Verdict.INCONCLUSIVE if drop > _ALLOWED_DROP else Verdict.PASS


def _valid_tool_calls(checks: BothArms[list[ToolCheck]]) -> Check:
    valid = checks.map(lambda arm: sum(check.valid for check in arm))
    return Check(valid.base, valid.new, _judge_share(valid, checks.map(len)))


def _ended_by_length(checks: BothArms[list[ToolCheck]]) -> Check:
    cut = checks.map(lambda arm: sum(check.finish_reason == "length" for check in arm))
    stopped_by_itself = BothArms(len(checks.base) - cut.base, len(checks.new) - cut.new)
    return Check(cut.base, cut.new, _judge_share(stopped_by_itself, checks.map(len)))


def _median_count(counts: list[int]) -> float:
    """The median of an odd number of counts is one of them, and is stored as a whole number."""
    middle = median(counts)
    return int(middle) if len(counts) % 2 else middle


def _reply_tokens(checks: BothArms[list[ToolCheck]]) -> Check:
    lengths = checks.map(lambda arm: [check.output_tokens for check in arm if check.output_tokens])
    if not all(lengths):
        return Check(None, None, Verdict.NOT_MEASURED)
    usual = lengths.map(_median_count)
    alike = 1 / _ALLOWED_LENGTH <= usual.new / usual.base <= _ALLOWED_LENGTH
    return Check(usual.base, usual.new, Verdict.PASS if alike else Verdict.INCONCLUSIVE)


def compare_behaviour(checks: BothArms[list[ToolCheck]]) -> Behaviour | None:
    """None where an arm made no tool checks."""
    if not all(checks):
        return None
    asked = min(checks.map(len))
    answered = checks.map(lambda arm: [check for check in arm if check.outcome not in NOT_THE_MODEL])
    calls = answered.map(len)
    if min(calls) < asked / 2:
        unanswered = Check(asked - calls.base, asked - calls.new, Verdict.INCONCLUSIVE)
        return Behaviour(BothArms(asked, asked), {CheckName.UNANSWERED_CHECKS: unanswered})
    return Behaviour(
        calls,
        {
            CheckName.VALID_TOOL_CALLS: _valid_tool_calls(answered),
            CheckName.ENDED_BY_LENGTH: _ended_by_length(answered),
            CheckName.MEDIAN_REPLY_TOKENS: _reply_tokens(answered),
        },
    )


def behaviour_of(pairs: list[Pair]) -> Behaviour | None:
    checks = by_arm(pairs).map(lambda trials: [check for trial in trials for check in trial.metadata.tool_checks])
    return compare_behaviour(checks)
