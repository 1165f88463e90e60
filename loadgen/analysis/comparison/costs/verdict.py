"""The verdict on the trials of an `ab --budget`, as far as they have got."""

from dataclasses import replace

from loadgen.analysis.client.host import saturated_host_note
from loadgen.analysis.client.validity import ProblemKind
from loadgen.analysis.comparison import explain, obstacles
from loadgen.analysis.comparison.arms import BothArms, by_arm
from loadgen.analysis.comparison.behaviour import behaviour_of
from loadgen.analysis.comparison.costs.causes import causes_of, slow_replica
from loadgen.analysis.comparison.costs.engine import engine_metrics
from loadgen.analysis.comparison.costs.records import CostPairs
from loadgen.analysis.comparison.costs.sentences import what_changed
from loadgen.analysis.comparison.costs.traffic import model_metrics, traffic_metrics
from loadgen.analysis.comparison.judging import more_running_needed
from loadgen.analysis.comparison.measure import stall_rate
from loadgen.analysis.comparison.metric import MetricName, Metrics, Verdict
from loadgen.analysis.comparison.outline import Obstacles, comparison_of, notes_on, verdict_of
from loadgen.analysis.comparison.result import Cause, Comparison
from loadgen.analysis.comparison.sequential import Looks
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import Pair, Trial
from loadgen.protocols.outcome import NOT_THE_FLEET


def measure_costs(pairs: CostPairs, tolerance: Tolerance, looks: Looks) -> Metrics:
    metrics = engine_metrics(pairs, tolerance, looks) | traffic_metrics(pairs, tolerance, looks)
    return {name: metrics[name] for name in MetricName if name in metrics}


def cost_pairs(pairs: list[Pair]) -> CostPairs:
    """Empty unless every trial had cost rounds."""
    records = [BothArms(pair.base.costs, pair.new.costs) for pair in pairs if pair.base.costs and pair.new.costs]
    return records if len(records) == len(pairs) else []


def _ran_in_blocks(pairs: list[Pair]) -> bool:
    began = by_arm(pairs).map(lambda trials: [trial.metadata.job.epoch for trial in trials])
    return len(pairs) > 1 and max(began.base) < min(began.new)


def _is_spoilt(trial: Trial) -> bool:
    return bool(trial.summary.problem(ProblemKind.CLIENT))


def _obstacles(pairs: list[Pair]) -> Obstacles:
    """Whatever ended a trial early, its cost rounds can show a regression. One that the budget ended can pass too."""
    different_plans = obstacles.different_plans(pairs)
    cut_short = obstacles.invalid_runs(pairs, lambda trial: not (_is_spoilt(trial) or trial.out_of_time))
    return Obstacles(
        different_plans=different_plans,
        invalid_runs=obstacles.invalid_runs(pairs, _is_spoilt),
        unequal_work=[] if different_plans else cut_short + obstacles.unequal_work(pairs),
        not_the_fleet=obstacles.not_answered_by_engine(pairs, NOT_THE_FLEET),
    )


def compare_costs(all_pairs: list[Pair], tolerance: Tolerance) -> Comparison:
    behaviour = behaviour_of(all_pairs)
    pairs = [pair for pair in all_pairs if not any(map(_is_spoilt, pair))] or all_pairs
    records = cost_pairs(pairs)
    looks = Looks(len(all_pairs), _ran_in_blocks(pairs))
    metrics = measure_costs(records, tolerance, looks)
    if stalled := stall_rate(pairs, tolerance.failures):
        metrics[MetricName.STALL_RATE] = stalled
    in_the_way = _obstacles(pairs)
    models = model_metrics(records, tolerance, looks)
    verdict = verdict_of(metrics, behaviour, in_the_way, models)

    causes = causes_of(records, metrics) if verdict == Verdict.REGRESSION else []
    if behaviour and any(check.verdict == Verdict.REGRESSION for check in behaviour.checks.values()):
        causes.append(Cause.TOOL_CALLING)
    comparison = comparison_of(pairs, verdict, metrics, in_the_way.sentences())
    notes = notes_on(pairs, behaviour, arms_differ=bool(comparison.differences))
    if host_cpu_share := max(trial.saturated_host_cpu_share or 0 for pair in pairs for trial in pair):
        notes.insert(0, saturated_host_note(host_cpu_share))
    if left_out := len(all_pairs) - len(pairs):
        notes.insert(0, f"{left_out} of {len(all_pairs)} pairs of trials are left out, since our own client ran late.")
    if len(pairs[0].base.summary.models) > 1:
        main = pairs[0].base.summary.models[0]
        notes.insert(0, f"The engine's costs are those of {main}. Other models are judged on their traffic alone.")
    changes = what_changed(metrics, causes, slow_replica(records, metrics))
    return replace(
        comparison,
        confidence=looks.confidence,
        more_running=more_running_needed(metrics, models) if verdict == Verdict.INCONCLUSIVE else None,
        models=models,
        behaviour=behaviour,
        causes=causes,
        explanations=explain.outages(pairs, metrics) + changes,
        notes=notes,
    )
