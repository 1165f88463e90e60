"""Runs that send nothing: each writes a synthetic folder at once, so that an experiment's outcome is exact."""

from pathlib import Path

from loadgen.experiments.run import FinishedRun
from loadgen.store.stop import StopCause
from support.synthetic import Synthetic


class ScriptedRuns:
    """`calls` gives the changes to a run's calls from its settings. `stops` ends runs early, by their number."""

    def __init__(self):
        self.calls = lambda settings: {}
        self.calls_per_run = 120
        self.stops = {}
        self.plans = []

    @property
    def folders(self):
        """Of each run so far, within --out."""
        return [str(Path(*Path(plan.settings.out).parts[1:])) for plan in self.plans]

    def run_load(self, plan, path, progress):
        stop = self.stops.get(len(self.plans))
        self.plans.append(plan)
        settings = plan.settings
        job = {"seed": settings.seed, "affinity": settings.affinity, "salt": f"{len(self.plans):016x}"}
        duration_s = settings.duration or 60
        run = Synthetic(duration_s=duration_s, users=settings.users, slo=settings.slo, job=job)
        run.add_calls(self.calls_per_run, **self.calls(settings))
        if stop:
            cause = StopCause.HARNESS if stop.cause.is_ours else stop.cause
            run.add_event("stopped", duration_s, reason=stop.reason, cause=cause, ours=stop.cause.is_ours)
        run.write(path)
        return FinishedRun(path, stop)
