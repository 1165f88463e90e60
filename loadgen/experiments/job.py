"""The steps from a plan to a job that a real fleet and a twin have in common."""

import shlex
from collections.abc import Callable
from dataclasses import replace

from loadgen.errors import BadInput
from loadgen.experiments.plan import LoadPlan
from loadgen.protocols.dialect import Dialect
from loadgen.store.job import Job
from loadgen.store.job_workload import JobWorkload, ReplayDescription
from loadgen.traces.excerpt import take_excerpt
from loadgen.workload.scaling import PromptScaling, Template, scale_for, scale_session
from loadgen.workload.session import Session

_SESSIONS_TO_CHECK = 20  # for whether their tools fit in the window


def within_window(plan: LoadPlan, window: int | None) -> LoadPlan:
    """A replay's excerpt is taken again, now that we know which of its calls are too long."""
    if not (plan.replay and window):
        return plan
    options = replace(plan.replay.excerpt.options, max_call_tokens=PromptScaling(window=window).limit)
    excerpt = take_excerpt(plan.replay.trace, options, plan.settings.sessions)
    if not excerpt.workload.recorded:
        raise BadInput(f"Every call is too long for the window of {window:,} tokens. Try --too-long scale.")
    replay = replace(plan.replay, excerpt=excerpt)
    return replace(plan, replay=replay, workload=excerpt.workload, sample=excerpt.workload.sample())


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


def choose_scaling(plan: LoadPlan, window: int | None, measure_template: Callable[[], Template]) -> PromptScaling:
    scale = scale_for(plan.sample, window)
    if plan.scaling:
        if window and scale < plan.scaling.scale:
            raise BadInput(
                f"This arm's window is smaller than the first's. Start again with --context-window {window}."
            )
        return plan.scaling
    scaling = PromptScaling(scale, window, measure_template())
    _check_tools_fit(plan.sample, scaling)
    return scaling


def _job_workload(plan: LoadPlan) -> JobWorkload:
    replay = ReplayDescription(**plan.replay.excerpt.stored_form()) if plan.replay else None
    return JobWorkload.of(plan.workload, plan.settings.workload, replay)


def build_job(plan: LoadPlan, *, salt: str, epoch: float, scaling: PromptScaling, dialect: Dialect) -> Job:
    """Without what only a probe finds: headers, traits and the calibration."""
    settings = plan.settings
    return Job(
        workload=_job_workload(plan),
        seed=settings.seed,
        salt=salt,
        epoch=epoch,
        fit=scaling,
        dialect=dialect,
        headers={},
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
        cost_rounds=plan.cost_rounds,
        speed=plan.replay.excerpt.options.speed if plan.replay else None,
        stop_at_cooldown=plan.stop_at_cooldown,
    )


def repeat_command(plan: LoadPlan) -> str:
    if plan.replay:
        return f"{plan.settings.command('replay')} {shlex.join(plan.replay.flags)}"
    return plan.settings.command()
