"""An A/B experiment: the same sessions on two arms, in alternating trials."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import orjson

from loadgen.config.units import show_seconds
from loadgen.config.validation import validate
from loadgen.errors import BadInput
from loadgen.experiments import run as single
from loadgen.experiments.ab.design import ARMS, Design
from loadgen.experiments.ab.redeploy import redeploy
from loadgen.experiments.journal import Journal
from loadgen.experiments.prepare import Load, plan_load
from loadgen.preflight.affinity import prove_affinity
from loadgen.preflight.calibration import budget_s
from loadgen.preflight.engine_observer import EngineObserver
from loadgen.preflight.probe import find_dialect
from loadgen.preflight.sources import named_telemetry
from loadgen.report.run.progress import Progress
from loadgen.store import folder
from loadgen.twin.settings import SimSettings
from loadgen.workload.scaling import PromptScaling

STATE = "experiment.json"
_OVERHEAD_S = 5  # to start, probe and drain a trial, on a quick server


class Experiment:
    """experiment.json lists the finished trials, so that an interrupted experiment can go on."""

    def __init__(self, design: Design, resume: bool, progress: Progress) -> None:
        self._design, self._progress, first = design, progress, design.arms["a"]
        self._journal = Journal(
            STATE, "experiment", {"design": design.public(), "fit": None, "proof": None, "done": []}
        )
        self.path = self._journal.open(first.out, f"ab-{Path(first.workload).stem}", resume)
        self._loads = {arm: plan_load(settings) for arm, settings in design.arms.items()}
        self._state = self._journal.state

    @property
    def proof(self) -> str | None:
        return self._state["proof"]

    def _expected(self, trials: int) -> str:
        load = self._loads["a"]
        settings = load.settings
        measured_s = settings.duration or load.nominal_s
        seconds = trials * (measured_s + (settings.warmup or 0) + budget_s(settings) + _OVERHEAD_S)
        more = "priming and deployments" if self._design.deploy("a") else "priming"
        return f"{trials} trials to run: about {show_seconds(seconds)}, plus {more}. Results go to {self.path}."

    def _check_arms(self) -> list[EngineObserver]:
        """Find a bad URL, key or model before the first trial, and give both arms the smaller window."""
        windows, witnesses = [], []
        for arm, load in self._loads.items():
            if not (url := load.settings.target):
                windows.append(validate(SimSettings, load.settings.sim, f"arm {arm}: sim").window)
            elif not self._design.deploy(arm):
                try:
                    find_dialect((witness := EngineObserver(load.settings, url, self.path)).prober)
                except BadInput as error:
                    raise BadInput(f"Arm {arm}: {error}") from None
                witnesses.append(witness)
                windows.append(witness.target.window or 0)
        window = min(
            filter(None, [*windows, *(each.context_window for each in self._design.arms.values())]), default=None
        )
        for arm, load in self._loads.items():
            self._loads[arm] = replace(load, settings=load.settings.model_copy(update={"context_window": window}))
        return witnesses

    def _prove_affinity(self) -> None:
        settings = self._loads["b"].settings
        with ExitStack() as stack:
            url = settings.target or stack.enter_context(single.simulated_fleet(settings.sim))
            self._journal.save(proof=prove_affinity(settings, url, self.path))
        self._progress.note(self._state["proof"])

    def _load(self, trial: int, arm: str, path: Path) -> Load:
        """Each pair of trials has sessions of its own. All share the first trial's scale and template correction."""
        load, options = self._loads[arm], self._design.options
        settings = load.settings.model_copy(update={"seed": load.settings.seed + trial, "out": str(path)})
        fit = self._state["fit"] and PromptScaling.from_dict(self._state["fit"])
        load = replace(
            load, settings=settings, fit=fit, tool_checks=0 if trial or options.vary else options.tool_checks
        )
        return replace(load, telemetry=named_telemetry(settings))

    def _trial(self, trial: int, arm: str) -> str | None:
        """Why it stopped early, if it did."""
        path = self.path / arm / f"{trial + 1:02d}"
        if path.exists():  # cut short last time: kept, but out of the comparison
            (self.path / "discarded").mkdir(exist_ok=True)
            path.rename(self.path / "discarded" / f"{arm}-{path.name}-{time.time_ns()}")
        stop_reason = single.run_load(self._load(trial, arm, path), path, self._progress)
        if stop_reason == single.INTERRUPTED:
            raise KeyboardInterrupt
        fit = self._state["fit"] or orjson.loads((path / folder.RUN).read_bytes())["job"]["fit"]
        # A trial that the server's failures stopped is a result, which resuming must not erase.
        ours = stop_reason and not single.stopped_by_server(path)
        self._journal.save(fit=fit, done=self._state["done"] + ([] if ours else [[trial, arm]]))
        return stop_reason

    def run(self) -> None:
        with self._journal.running():
            self._run_trials()

    def _run_trials(self) -> None:
        design, deployed, stopped = self._design, None, None
        left = [(trial, arm) for trial, arm in design.order() if [trial, arm] not in self._state["done"]]
        witnesses = self._check_arms() if left else []
        self._progress.note(self._expected(len(left)))
        for witness in witnesses:
            witness.prober.save(self.path)
        if design.options.vary and not self.proof:
            self._prove_affinity()
        same_pods = len({(tuple(design.arms[arm].metrics), design.arms[arm].target) for arm in ARMS}) == 1
        for trial, arm in left:
            if stopped is not None and trial > stopped:  # its partner has run, so the two can be compared
                break
            self._progress.note(f"Trial {trial + 1} of {design.options.trials}, arm {arm}")
            if (command := design.deploy(arm)) and arm != deployed:
                redeploy(command, arm, self._loads[arm].settings, same_pods, design.options.deploy_timeout, self.path)
                deployed = arm
            stopped = trial if self._trial(trial, arm) else stopped
