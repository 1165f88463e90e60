"""Measuring a running fleet within a budget of time."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from loadgen.analysis.client.host import saturated_host_cpu_share
from loadgen.analysis.summary import analyse
from loadgen.config.settings import Settings
from loadgen.config.units import counted, show_seconds
from loadgen.errors import BadInput
from loadgen.experiments.observer import engine_observer
from loadgen.experiments.output import output_folder
from loadgen.experiments.plan import LoadPlan, plan_load
from loadgen.experiments.run import run_load
from loadgen.experiments.twin.check import compare_with_prediction, plan_check
from loadgen.preflight.engine_observer import EngineObserver
from loadgen.preflight.probe import probe_server
from loadgen.report.run.progress import Progress
from loadgen.store.run import load
from loadgen.telemetry.reading import Reading
from loadgen.twin.file import Twin
from loadgen.twin.fitting.evidence import held_out_error
from loadgen.twin.fitting.fit import fit_twin
from loadgen.twin.fitting.from_runs import ONE_REPLICA_ADVICE, OtherTraffic, observe_run
from loadgen.twin.fitting.replay import CallEvidence
from loadgen.twin.fitting.result import FitResult
from loadgen.twin.writer import write_twin

# The share of the budget by which each stage is to end
_MEASURING_END = 0.52
_FITTING_END = 0.62
_START_AND_END_S = 4.0  # of a run, beyond its load
_ANALYSIS_S = 3.0
_QUIET_S = 1.0  # for which the engines must do nothing
_CALLS_FOR_A_REPLICA = 8  # to see whether responses tell the replicas apart


class MeasurementStopped(Exception):
    """The fleet could not be measured. The message says why, and where the records are."""


def _new_tokens(before: dict[str, Reading], after: dict[str, Reading]) -> dict[str, float]:
    """What each engine generated between two readings."""
    return {
        name: after[name].values.get("output_tokens", 0) - before[name].values.get("output_tokens", 0)
        for name in before.keys() & after.keys()
    }


def _check_quiet(observer: EngineObserver) -> None:
    before = observer.engines()
    if not before:
        return
    time.sleep(_QUIET_S)
    after = observer.engines()
    calls = sum(engine.values.get("running", 0) + engine.values.get("waiting", 0) for engine in after.values())
    tokens = sum(_new_tokens(before, after).values())
    if calls or tokens > 0:
        raise OtherTraffic(
            f"/metrics shows {counted(calls, 'call')} in progress, and {tokens:.0f} new tokens in a second"
        )


def _check_replicas_are_named(observer: EngineObserver, folder: Path) -> None:
    """Calls are fitted replica by replica, so each must say which served it."""
    before = observer.engines()
    engines = sum(engine.info.schedulers or 1 for engine in before.values())
    if engines < 2:
        return
    folder.mkdir(parents=True, exist_ok=True)
    with observer:
        dialect = probe_server(observer.prober).dialect
        names = set()
        for topic in range(_CALLS_FOR_A_REPLICA * engines):
            names |= {observer.call(dialect, topic).replica} - {None}
            if len(names) > 1:
                return
        # A gateway that breaks ties in favour of its first replica uses just that one while the fleet is idle.
        used = [name for name, tokens in _new_tokens(before, observer.engines()).items() if tokens]
    if not names or len(used) > 1:
        raise BadInput(f"/metrics shows {engines} engines, and the responses do not name them. {ONE_REPLICA_ADVICE}")


class TwinMeasurement:
    def __init__(self, settings: Settings, budget_s: float, progress: Progress) -> None:
        self._settings = settings
        self._budget_s = budget_s
        self._progress = progress
        self._began_at = time.monotonic()
        self._folder = output_folder(None, "twin")

    def run(self, out: Path, given: dict[str, Any]) -> FitResult:
        """Writes the twin to `out`. Raises OtherTraffic, MeasurementStopped or KeyboardInterrupt."""
        assert self._settings.target
        observer = engine_observer(self._settings, None, self._settings.target, self._folder)
        _check_quiet(observer)
        _check_replicas_are_named(observer, self._folder)

        self._progress.note(
            f"Measuring {observer.target.endpoint.origin} for up to {show_seconds(_MEASURING_END * self._budget_s)}, "
            f"at loads up to all that it can take. The records go to {self._folder}."
        )
        path = self._measure()
        observed = observe_run(path)
        with self._progress:
            deadline = self._began_at + _FITTING_END * self._budget_s
            measured = fit_twin(
                [observed], out.stem, given, deadline, lambda text: self._progress.show("fitting", text)
            )
        write_twin(measured, out)  # so that it is kept, whatever becomes of the check
        as_it_runs = measured.changed({"replicas": observed.known["replicas"]})
        result = FitResult(
            twin=measured,
            file=str(out),
            records=str(self._folder),
            saturated_host_cpu_share=saturated_host_cpu_share(load(path)),
        )
        return self._check(result, as_it_runs)

    def _left_s(self, end_share: float) -> float:
        return self._began_at + end_share * self._budget_s - time.monotonic()

    def _measure(self) -> Path:
        try:
            return self._send(self._measuring_plan({}), "measure")
        except BadInput:  # from the probe, before any load: not every server takes tools
            return self._send(self._measuring_plan({"tools.count": 0, "subagents": None}), "measure")

    def _measuring_plan(self, profile_changes: dict[str, Any]) -> LoadPlan:
        """A run that is all calibration: it has no users. Its workload only has the probe measure the chat template."""
        load = {"workload": "smoke", "set": profile_changes, "users": 1, "warmup": 0.0, "duration": 0.1}
        plan = plan_load(self._settings.model_copy(update=load))
        until = self._began_at + _MEASURING_END * self._budget_s - _START_AND_END_S / 2
        return replace(plan, settings=plan.settings.model_copy(update={"users": None}), measure_until=until)

    def _send(self, plan: LoadPlan, name: str) -> Path:
        finished = run_load(plan, self._folder / name, self._progress)
        if finished.was_interrupted:
            raise KeyboardInterrupt
        if finished.stop:
            raise MeasurementStopped(f"{finished.stop.reason.rstrip('.')}. Its records are in {finished.path}")
        return finished.path

    def _check(self, result: FitResult, as_it_runs: Twin) -> FitResult:
        time_s = self._left_s(1.0) - _START_AND_END_S - _ANALYSIS_S
        plan = plan_check(self._settings, as_it_runs, time_s) if time_s > 0 else None
        if not plan:
            return replace(result, why_unchecked="the budget left too little time for it. Raise --budget")
        self._progress.note(
            f"Checking the twin on {counted(plan.settings.users or 1, 'agent')} that it was not fitted to."
        )
        try:
            path = self._send(plan, "check")
            observed = observe_run(path)
        except MeasurementStopped as reason:
            return replace(result, why_unchecked=f"that load stopped early: {reason}")
        except OtherTraffic as reason:
            return replace(result, why_unchecked=f"other traffic came meanwhile: {reason}")
        check = compare_with_prediction(plan, as_it_runs, analyse(load(path)))
        if not check.calls:
            return replace(result, why_unchecked="no call of that load ended in time. Raise --budget")
        error = held_out_error([CallEvidence([observed], all_held_out=True)], result.twin.fleet)
        twin = result.twin.model_copy(update={"held_out": error})
        write_twin(twin, Path(result.file))
        return replace(result, twin=twin, check=check)
