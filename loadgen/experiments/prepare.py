"""From a plan to a job: probe the target, and scale the workload to it."""

import secrets
import time
from dataclasses import dataclass, replace
from functools import partial

from loadgen.errors import BadInput
from loadgen.experiments.job import build_job, choose_scaling, repeat_command, within_window
from loadgen.experiments.plan import LoadPlan
from loadgen.experiments.preflight_options import probe_options, target_options
from loadgen.preflight.calibration import calibration_budget_s, plan_calibration, plan_measurement
from loadgen.preflight.probe import probe_server
from loadgen.preflight.prober import Prober
from loadgen.preflight.sources import Source
from loadgen.preflight.survey import Telemetry, survey_telemetry
from loadgen.preflight.target import Target, discover_target
from loadgen.preflight.template import choose_tool_choice, measure_template
from loadgen.preflight.tool_checks import check_tools
from loadgen.preflight.traits import probe_traits
from loadgen.protocols.dialect import Dialect
from loadgen.store.job import Clock, Job
from loadgen.store.metadata import RunMetadata, build_metadata
from loadgen.workload.session import Catalogue, Session
from loadgen.workload.workload import Workload


@dataclass(frozen=True, kw_only=True)
class PreparedRun:
    job: Job  # with the secrets of --extra-body, which `metadata.job` leaves out
    metadata: RunMetadata  # run.json
    target: Target
    sources: list[Source]  # of telemetry
    prober: Prober  # holds the probe's calls, which the run folder records too
    workload: Workload


def _largest_catalogue(sample: list[Session]) -> Catalogue | None:
    """None for a workload without tools."""
    catalogues = {step.head.catalogue for session in sample for step in session.steps if step.head.catalogue}
    return max(catalogues, key=lambda catalogue: (catalogue.tokens, catalogue.key), default=None)


def _probe_job(plan: LoadPlan, telemetry: Telemetry, prober: Prober, dialect: Dialect, epoch: float) -> Job:
    settings = plan.settings
    catalogue = _largest_catalogue(plan.sample)
    if catalogue:
        dialect = choose_tool_choice(prober, dialect, catalogue)
    has_history = any(step.reply_tokens for session in plan.sample for step in session.steps)
    template = partial(measure_template, prober, dialect, plan.corpora, has_history, catalogue)
    scaling = choose_scaling(plan, prober.target.window, template)
    traits = probe_traits(prober, dialect, catalogue is not None, telemetry.gpu_utilisation)
    budget_s = calibration_budget_s(settings.calibration, settings.duration, settings.sessions)
    calibration = plan_calibration(budget_s, plan.sample, plan.estimate.open_sessions, scaling, telemetry)
    if plan.measure_until:
        calibration = plan_measurement(plan.measure_until - time.monotonic(), scaling, telemetry)
    job = build_job(plan, salt=prober.salt, epoch=epoch, scaling=scaling, dialect=dialect)
    return replace(job, headers=prober.own_headers, calibration=calibration, traits=traits)


def prepare(plan: LoadPlan, url: str) -> PreparedRun:
    """Sends the probe's calls, and writes nothing."""
    settings = plan.settings
    epoch = time.time()
    salt = secrets.token_hex(8)
    target = discover_target(target_options(settings), url)
    plan = within_window(plan, target.window)
    reused = plan.reused_calibration
    if reused and reused.models != target.models:
        raise BadInput(f"--calibration: that run measured {', '.join(reused.models)}, which is another model.")

    telemetry = survey_telemetry(plan.sources, target.endpoint, embedded=not settings.target)
    prober = Prober(probe_options(settings), target, Clock(epoch), salt)
    server = probe_server(prober)
    target = prober.target  # it may have followed a redirect
    job = _probe_job(plan, telemetry, prober, server.dialect, epoch)
    tool_checks = check_tools(prober, job.dialect, plan.tool_checks, plan.tool_checks_s)

    metadata = build_metadata(
        command=repeat_command(plan),
        public_settings=settings.public() | {"model": target.models},
        job=job,
        server=server.info,
        simulated=server.simulated,
        sources=[source.recorded() for source in telemetry.sources],
        replicas=telemetry.replicas,
        calibration=reused,
        tool_checks=tool_checks,
        warnings=[*telemetry.warnings, *prober.warnings],
    )
    return PreparedRun(
        job=job, metadata=metadata, target=target, sources=telemetry.sources, prober=prober, workload=plan.workload
    )
