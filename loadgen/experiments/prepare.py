"""From a plan to a job: probe the target, and scale the workload to it."""

import secrets
import shlex
import time
from dataclasses import dataclass, replace

from loadgen.errors import BadInput
from loadgen.experiments.plan import LoadPlan
from loadgen.experiments.preflight_options import probe_options, target_options
from loadgen.preflight.calibration import calibration_budget_s, plan_calibration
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
from loadgen.store.job_workload import JobWorkload, ReplayDescription
from loadgen.store.metadata import RunMetadata, build_metadata
from loadgen.traces.excerpt import take_excerpt
from loadgen.workload.scaling import PromptScaling, scale_for, scale_session
from loadgen.workload.session import Catalogue, Session
from loadgen.workload.workload import Workload

_SESSIONS_TO_CHECK = 20  # for whether their tools fit in the window


@dataclass(frozen=True, kw_only=True)
class PreparedRun:
    job: Job  # with the secrets of --extra-body, which `metadata.job` leaves out
    metadata: RunMetadata  # run.json
    target: Target
    sources: list[Source]  # of telemetry
    prober: Prober  # holds the probe's calls, which the run folder records too
    workload: Workload


def _replay_within_window(plan: LoadPlan, window: int | None) -> LoadPlan:
    """A replay's excerpt is taken again, now that we know which of its calls are too long."""
    if not (plan.replay and window):
        return plan
    options = replace(plan.replay.excerpt.options, max_call_tokens=PromptScaling(window=window).limit)
    excerpt = take_excerpt(plan.replay.trace, options, plan.settings.sessions)
    if not excerpt.workload.recorded:
        raise BadInput(f"Every call is too long for the window of {window:,} tokens. Try --too-long scale.")
    replay = replace(plan.replay, excerpt=excerpt)
    return replace(plan, replay=replay, workload=excerpt.workload, sample=excerpt.workload.sample())


def _largest_catalogue(sample: list[Session]) -> Catalogue | None:
    """None for a workload without tools."""
    catalogues = {step.head.catalogue for session in sample for step in session.steps if step.head.catalogue}
    return max(catalogues, key=lambda catalogue: (catalogue.tokens, catalogue.key), default=None)


def _check_tools_fit(sample: list[Session], scaling: PromptScaling) -> None:
    """Tool definitions cannot be scaled below a certain size."""
    if not scaling.window or scaling.scale >= 1:
        return
    stride = len(sample) // _SESSIONS_TO_CHECK + 1
    scaled_sessions = [scale_session(session, scaling) for session in sample[::stride]]
    head_tokens = max(step.head.tokens for session in scaled_sessions for step in session.steps)
    if head_tokens + 2 * scaling.template.opening_tokens > scaling.limit:
        raise BadInput(
            f"A window of {scaling.window:,} tokens cannot hold this workload's tools. Try --set tools.count=0."
        )


def _choose_scaling(plan: LoadPlan, prober: Prober, dialect: Dialect, catalogue: Catalogue | None) -> PromptScaling:
    window = prober.target.window
    scale = scale_for(plan.sample, window)
    if plan.scaling:
        if window and scale < plan.scaling.scale:
            raise BadInput(
                f"This arm's window is smaller than the first's. Start again with --context-window {window}."
            )
        return plan.scaling
    has_history = any(step.reply_tokens for session in plan.sample for step in session.steps)
    template = measure_template(prober, dialect, plan.corpora, has_history, catalogue)
    scaling = PromptScaling(scale, window, template)
    _check_tools_fit(plan.sample, scaling)
    return scaling


def _job_workload(plan: LoadPlan) -> JobWorkload:
    replay = ReplayDescription(**plan.replay.excerpt.stored_form()) if plan.replay else None
    return JobWorkload.of(plan.workload, plan.settings.workload, replay)


def _probe_job(plan: LoadPlan, telemetry: Telemetry, prober: Prober, dialect: Dialect, epoch: float) -> Job:
    settings = plan.settings
    catalogue = _largest_catalogue(plan.sample)
    if catalogue:
        dialect = choose_tool_choice(prober, dialect, catalogue)
    scaling = _choose_scaling(plan, prober, dialect, catalogue)
    traits = probe_traits(prober, dialect, catalogue is not None, telemetry.gpu_utilisation)
    budget_s = calibration_budget_s(settings.calibration, settings.duration, settings.sessions)
    return Job(
        workload=_job_workload(plan),
        seed=settings.seed,
        salt=prober.salt,
        epoch=epoch,
        fit=scaling,
        dialect=dialect,
        headers=prober.own_headers,
        users=settings.users,
        rate=settings.rate,
        sessions=settings.sessions,
        workers=settings.all_workers,
        warmup_s=settings.warmup or 0.0,
        duration_s=settings.duration,
        drain_s=settings.drain,
        timeout_s=settings.timeout,
        max_idle_s=settings.max_idle,
        affinity=settings.affinity,
        session_header=settings.session_header,
        replica_header=settings.replica_header,
        token_budget=settings.token_budget,
        max_failure_rate=settings.max_failure_rate,
        calibration=plan_calibration(budget_s, plan.sample, plan.estimate.open_sessions, scaling, telemetry),
        speed=plan.replay.excerpt.options.speed if plan.replay else None,
        stop_at_cooldown=plan.stop_at_cooldown,
        traits=traits,
    )


def _command(plan: LoadPlan) -> str:
    if plan.replay:
        return f"{plan.settings.command('replay')} {shlex.join(plan.replay.flags)}"
    return plan.settings.command()


def prepare(plan: LoadPlan, url: str) -> PreparedRun:
    """Sends the probe's calls, and writes nothing."""
    settings = plan.settings
    epoch = time.time()
    salt = secrets.token_hex(8)
    target = discover_target(target_options(settings), url)
    plan = _replay_within_window(plan, target.window)
    reused = plan.reused_calibration
    if reused and reused.models != target.models:
        raise BadInput(f"--calibration: that run measured {', '.join(reused.models)}, which is another model.")

    telemetry = survey_telemetry(plan.sources, target.endpoint, embedded=not settings.target)
    prober = Prober(probe_options(settings), target, Clock(epoch), salt)
    server = probe_server(prober)
    target = prober.target  # it may have followed a redirect
    job = _probe_job(plan, telemetry, prober, server.dialect, epoch)
    tool_checks = check_tools(prober, job.dialect, plan.tool_checks)

    metadata = build_metadata(
        command=_command(plan),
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
