"""An A/B experiment: the same sessions on two arms, in alternating trials."""

import time
from dataclasses import replace
from pathlib import Path

from loadgen.config.units import show_seconds
from loadgen.config.validation import validate
from loadgen.errors import BadInput
from loadgen.experiments.ab.design import AbDesign
from loadgen.experiments.ab.redeploy import Redeployment
from loadgen.experiments.ab.state import AbState, Arm, TrialId
from loadgen.experiments.journal import Journal
from loadgen.experiments.observer import engine_observer
from loadgen.experiments.plan import LoadPlan, plan_load, with_enough_calls
from loadgen.experiments.preflight_options import telemetry_options
from loadgen.experiments.run import FinishedRun, run_load
from loadgen.experiments.simulator import check_twin_routes_by_session, chosen_twin, target_url
from loadgen.preflight.affinity import prove_affinity
from loadgen.preflight.calibration import calibration_budget_s
from loadgen.preflight.engine_observer import EngineObserver
from loadgen.preflight.probe import probe_server
from loadgen.preflight.sources import name_sources
from loadgen.report.run.progress import Progress
from loadgen.sim.settings import SimSettings
from loadgen.store.metadata_file import read_metadata

_OVERHEAD_S = 5  # to start, probe and drain a trial, on a quick server


class AbExperiment:
    """experiment.json lists the finished trials, so that an interrupted experiment can go on."""

    def __init__(self, design: AbDesign, resume: bool, progress: Progress) -> None:
        self._design = design
        self._progress = progress
        base = design.arms[Arm.A]
        self._journal = Journal(AbState(design=design.stored()), base.out, f"ab-{Path(base.workload).stem}", resume)
        self._plans = {arm: with_enough_calls(plan_load(settings), settings) for arm, settings in design.arms.items()}
        if base.twin and design.options.vary:
            check_twin_routes_by_session(chosen_twin(design.arms[Arm.B]))
        self._deployed: Arm | None = None

    @property
    def path(self) -> Path:
        return self._journal.path

    @property
    def state(self) -> AbState:
        return self._journal.state

    def run(self) -> None:
        """Raises Unproven if the arms cannot be shown to differ, and KeyboardInterrupt if it is interrupted."""
        with self._journal.running():
            trials = [trial for trial in self._design.trials() if trial not in self.state.done]
            observers = self._check_arms() if trials else []
            self._progress.note(self._forecast(len(trials)))
            for observer in observers:
                observer.prober.save(self.path)
            if self._design.options.vary and not self.state.proof and not self._design.arms[Arm.B].twin:
                self._prove_affinity()
            self._run_trials(trials)

    def _probe_arm(self, arm: Arm, url: str) -> EngineObserver:
        try:
            observer = engine_observer(self._plans[arm].settings, url, self.path)
            probe_server(observer.prober)
        except BadInput as error:
            raise BadInput(f"Arm {arm}: {error}") from None
        return observer

    def _check_arms(self) -> list[EngineObserver]:
        """Find a bad URL, key or model before the first trial, and give both arms the smaller context window."""
        observers = []
        windows = []
        for arm, settings in self._design.arms.items():
            windows.append(settings.context_window)
            if settings.twin:
                windows.append(chosen_twin(settings).fleet.window)
            elif not settings.target:
                windows.append(validate(SimSettings, settings.sim, f"arm {arm}: sim").window)
            elif not self._design.redeploys:  # or else it may not be running yet
                observer = self._probe_arm(arm, settings.target)
                observers.append(observer)
                windows.append(observer.target.window)
        smallest_window = min((window for window in windows if window), default=None)
        for arm, plan in self._plans.items():
            settings = plan.settings.model_copy(update={"context_window": smallest_window})
            self._plans[arm] = replace(plan, settings=settings)
        return observers

    def _forecast(self, trials: int) -> str:
        plan = self._plans[Arm.A]
        settings = plan.settings
        measured_s = settings.duration or plan.estimate.sessions_duration_s
        if settings.twin:
            return f"{trials} trials to predict, of {show_seconds(measured_s)} each. Results go to {self.path}."
        calibration_s = calibration_budget_s(settings.calibration, settings.duration, settings.sessions)
        total_s = trials * (measured_s + (settings.warmup or 0) + calibration_s + _OVERHEAD_S)
        unknowns = "priming and deployments" if self._design.redeploys else "priming"
        return f"{trials} trials to run: about {show_seconds(total_s)}, plus {unknowns}. Results go to {self.path}."

    def _prove_affinity(self) -> None:
        settings = self._plans[Arm.B].settings
        with target_url(settings) as url, engine_observer(settings, url, self.path) as observer:
            proof = prove_affinity(observer)
        self._journal.save(replace(self.state, proof=proof))
        self._progress.note(proof)

    def _run_trials(self, trials: list[TrialId]) -> None:
        """A trial that stops early ends the experiment, once its partner has run so that the two can be compared."""
        last_pair = self._design.options.trials - 1
        for trial in trials:
            if trial.pair > last_pair:
                return
            self._progress.note(f"Trial {trial.pair + 1} of {self._design.options.trials}, arm {trial.arm}")
            self._deploy(trial.arm)
            if self._run_trial(trial).stop:
                last_pair = trial.pair

    def _deploy(self, arm: Arm) -> None:
        command = self._design.deploy_command(arm)
        if not command or arm is self._deployed:
            return
        redeployment = Redeployment(arm, self._plans[arm].settings, self._design.options.deploy_timeout, self.path)
        redeployment.run(command, same_pods=self._design.arms_share_pods)
        self._deployed = arm

    def _plan_trial(self, trial: TrialId, path: Path) -> LoadPlan:
        """Each pair of trials has sessions of its own. All share the first trial's scale and template correction."""
        plan = self._plans[trial.arm]
        options = self._design.options
        settings = plan.settings.model_copy(update={"seed": plan.settings.seed + trial.pair, "out": str(path)})
        checks_tools = trial.pair == 0 and not options.vary
        return replace(
            plan,
            settings=settings,
            sources=name_sources(telemetry_options(settings)),  # a redeployed Service has new pods
            scaling=self.state.fit,
            predicts_ranges=False,
            tool_checks=options.tool_checks if checks_tools else 0,
        )

    def _discard(self, trial: TrialId) -> None:
        """A trial that was cut short last time is kept, but out of the comparison."""
        path = trial.folder(self.path)
        discarded = self.path / "discarded"
        discarded.mkdir(exist_ok=True)
        path.rename(discarded / f"{trial.arm}-{path.name}-{time.time_ns()}")

    def _run_trial(self, trial: TrialId) -> FinishedRun:
        path = trial.folder(self.path)
        if path.exists():
            self._discard(trial)
        finished = run_load(self._plan_trial(trial, path), path, self._progress)
        if finished.was_interrupted:
            raise KeyboardInterrupt
        scaling = self.state.fit or read_metadata(path).job.fit
        # A trial that the server's failures stopped is a result, which resuming must not erase.
        must_be_repeated = finished.stop is not None and finished.stop.cause.is_ours
        done = self.state.done if must_be_repeated else [*self.state.done, trial]
        self._journal.save(replace(self.state, fit=scaling, done=done))
        return finished
