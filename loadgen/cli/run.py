"""`loadgen run`"""

from typing import Any

from loadgen.cli import output
from loadgen.cli.options import WorkloadName, given_settings, with_run_flags
from loadgen.cli.report import conclude_run


@with_run_flags
def run(workload: WorkloadName = None, as_json: output.AsJson = False, **flags: Any) -> None:
    """Drive a target with agent sessions, and summarise what happened."""
    from loadgen.config.settings import resolve
    from loadgen.experiments import run as experiment
    from loadgen.report.run.progress import Progress

    path, stop_reason = experiment.run(resolve(given_settings(workload, flags)), Progress())
    raise conclude_run(path, as_json, stop_reason)
