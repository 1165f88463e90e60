"""The verdict between two arms, each one run or a set of trials."""

from dataclasses import dataclass, replace

from loadgen.analysis.comparison import explain, obstacles
from loadgen.analysis.comparison.arms import Arm, BothArms, by_arm
from loadgen.analysis.comparison.behaviour import compare_behaviour
from loadgen.analysis.comparison.intervals import CONFIDENCE
from loadgen.analysis.comparison.judging import more_running_needed, overall_verdict
from loadgen.analysis.comparison.measure import measure
from loadgen.analysis.comparison.metric import MetricName, Metrics, Verdict
from loadgen.analysis.comparison.result import Behaviour, CheckName, Comparison, OfferedLoad
from loadgen.analysis.comparison.setup import setup_differences
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import Pair, Trial
from loadgen.protocols.outcome import NOT_THE_FLEET

_SHOWN_BY_AN_INVALID_RUN = (MetricName.FAILURE_RATE, MetricName.STALL_RATE)


@dataclass(frozen=True)
class _Obstacles:
    """Sentences, by what they do to the verdict. Any of them rules out a pass."""

    different_plans: list[str]  # no verdict at all
    invalid_runs: list[str]  # only failures and stalls can be a regression
    unequal_work: list[str]  # a regression stands
    not_the_fleet: list[str]  # no verdict at all

    def sentences(self) -> list[str]:
        return [*self.different_plans, *self.invalid_runs, *self.unequal_work, *self.not_the_fleet]


def _pair_up(base: list[Trial], new: list[Trial]) -> list[Pair]:
    """Trials with one seed go together. Where no seed is shared, the order that they ran in decides."""
    unpaired: dict[int, list[Trial]] = {}
    for trial in new:
        unpaired.setdefault(trial.metadata.job.seed, []).append(trial)
    pairs = []
    for trial in base:
        if same_seed := unpaired.get(trial.metadata.job.seed):
            pairs.append(BothArms(trial, same_seed.pop(0)))
    return pairs or list(map(BothArms, base, new))


def _find_obstacles(pairs: list[Pair], unpaired_trials: int) -> _Obstacles:
    different_plans = obstacles.different_plans(pairs)
    unequal_work = [] if different_plans else obstacles.unequal_work(pairs)
    if unpaired_trials:
        unequal_work.append(f"{unpaired_trials} trials have no partner in the other arm, and are left out.")
    return _Obstacles(
        different_plans=different_plans,
        invalid_runs=obstacles.invalid_runs(pairs),
        unequal_work=unequal_work,
        not_the_fleet=obstacles.not_answered_by_engine(pairs, NOT_THE_FLEET),
    )


def _verdict(metrics: Metrics, behaviour: Behaviour | None, in_the_way: _Obstacles) -> Verdict:
    if in_the_way.different_plans or in_the_way.not_the_fleet:
        return Verdict.INCONCLUSIVE
    if in_the_way.invalid_runs:  # a run that stopped because the server failed still shows that it failed
        verdicts = {metrics[name].verdict for name in _SHOWN_BY_AN_INVALID_RUN if name in metrics}
        return Verdict.REGRESSION if Verdict.REGRESSION in verdicts else Verdict.INCONCLUSIVE
    verdicts = {overall_verdict(metrics)}
    if behaviour:
        verdicts |= {check.verdict for check in behaviour.checks.values()}
    if Verdict.REGRESSION in verdicts:
        return Verdict.REGRESSION
    if Verdict.INCONCLUSIVE in verdicts or in_the_way.unequal_work:
        return Verdict.INCONCLUSIVE
    return Verdict.PASS


def _tool_calling_notes(behaviour: Behaviour | None) -> list[str]:
    if behaviour is None:
        return ["Tool calling and stopping were not tested."]
    valid_calls = behaviour.checks.get(CheckName.VALID_TOOL_CALLS)
    if valid_calls and valid_calls.verdict == Verdict.NOT_MEASURED:
        return ["Neither arm made a valid tool call, so tool calling was not compared."]
    return []


def _distinct_warnings(trials: list[Trial]) -> list[str]:
    """A warning's figures differ from trial to trial. Of those that read alike without them, the last is shown."""
    messages = [warning.message for trial in trials for warning in trial.summary.warnings]
    by_letters = {"".join(filter(str.isalpha, message)): message for message in messages}
    return list(by_letters.values())


def _notes(pairs: list[Pair], behaviour: Behaviour | None, arms_differ: bool) -> list[str]:
    notes = []
    if len(pairs) == 1:
        notes.append(
            "One run against one run cannot see run-to-run noise, so these intervals are too narrow. Use loadgen ab."
        )
    if not arms_differ:
        notes.append("Nothing that we can see differs between the arms.")
    if any(pair.base.summary.load.affinity != pair.new.summary.load.affinity for pair in pairs):
        notes.append("Affinity can also lose, through hot replicas: this result holds for the load tested.")
    notes += _tool_calling_notes(behaviour)
    notes.append("Answer quality was not tested.")
    for arm, trials in by_arm(pairs).items():
        notes += [f"{arm.capitalize()}: {message}" for message in _distinct_warnings(trials)]
    return notes


def comparison_of(pairs: list[Pair], verdict: Verdict, metrics: Metrics, obstacle_sentences: list[str]) -> Comparison:
    """With the fields that ordinary runs and a mirror's sides fill in alike."""
    first = pairs[0].base.summary
    return Comparison(
        verdict=verdict,
        simulated=any(trial.simulated for pair in pairs for trial in pair),
        predicted=any(trial.summary.prediction for pair in pairs for trial in pair) or None,
        workload=first.workload,
        load=OfferedLoad(first.load.users, first.load.rate),
        trials=len(pairs),
        confidence=CONFIDENCE,
        obstacles=obstacle_sentences,
        metrics=metrics,
        differences=setup_differences(pairs),
        pairs=pairs,
    )


def compare_arms(base: list[Trial], new: list[Trial], tolerance: Tolerance) -> Comparison:
    pairs = _pair_up(base, new)
    in_the_way = _find_obstacles(pairs, unpaired_trials=len(base) + len(new) - 2 * len(pairs))
    same_plan = not in_the_way.different_plans
    metrics = measure(pairs, tolerance, same_sessions=same_plan)
    tool_checks = by_arm(pairs).map(lambda trials: [check for trial in trials for check in trial.metadata.tool_checks])
    behaviour = compare_behaviour(tool_checks)
    verdict = _verdict(metrics, behaviour, in_the_way)

    comparison = comparison_of(pairs, verdict, metrics, in_the_way.sentences())
    changes = explain.symptom_changes(pairs)
    running_could_decide = verdict == Verdict.INCONCLUSIVE and not comparison.obstacles
    return replace(
        comparison,
        more_running=more_running_needed(metrics) if running_could_decide else None,
        behaviour=behaviour,
        explanations=explain.explanations(pairs, metrics, changes) if same_plan else [],
        context=changes,
        notes=_notes(pairs, behaviour, arms_differ=bool(comparison.differences) or not same_plan),
        commands={Arm.BASE: pairs[0].base.metadata.command, Arm.NEW: pairs[0].new.metadata.command},
    )


def without_verdict(reason: str, simulated: bool) -> Comparison:
    """For arms that cannot be compared at all, so that there are no figures to give."""
    return Comparison(verdict=Verdict.INCONCLUSIVE, simulated=simulated, trials=0, obstacles=[reason])
