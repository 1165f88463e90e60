"""Everything that comes before the load: check the input, probe the target, and fit the workload to it."""

import math
import os
import platform
import resource
import secrets
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from loadgen import __version__
from loadgen.config.settings import MAX_USERS, Settings
from loadgen.config.slo import parse_slos
from loadgen.errors import BadInput
from loadgen.net.address import free_address
from loadgen.preflight import template
from loadgen.preflight.calibration import plan_calibration, reused_calibration
from loadgen.preflight.probe import find_dialect
from loadgen.preflight.prober import Prober
from loadgen.preflight.sources import Source, Telemetry, named_telemetry, survey
from loadgen.preflight.streaming import learn_stream
from loadgen.preflight.target import Target, discover
from loadgen.preflight.tool_checks import check_tools
from loadgen.protocols.chat import Dialect
from loadgen.store.job import STREAMS_PER_WORKER, Clock, Job
from loadgen.store.traits import ProbedTraits
from loadgen.traces.excerpt import Excerpt
from loadgen.traces.source import describe, load_workload
from loadgen.workload import text
from loadgen.workload.scaling import PromptScaling, fitted, scale_for
from loadgen.workload.session import Session
from loadgen.workload.steady import SteadyState
from loadgen.workload.workload import Workload

_SPARE_FILES = 64
USERS_PER_WORKER = 20_000


@dataclass(frozen=True)
class Load:
    """A workload with the settings that its defaults complete, and what that will amount to."""

    settings: Settings
    workload: Workload
    sample: list[Session]
    corpora: set[str]
    telemetry: Telemetry
    reused_calibration: dict[str, Any] | None
    at_once: float  # open sessions
    calls: float  # expected, on a nominal server
    prompt_tokens_per_call: float
    nominal_s: float  # how long --sessions should take
    fit: PromptScaling | None = None  # where an experiment has fixed it for all its trials
    tool_checks: int = 0
    excerpt: Excerpt | None = None  # of a replay, with `whole`, the trace that it is taken from
    whole: Workload | None = None
    stop_at_cooldown: bool = False


@dataclass(frozen=True)
class Prepared:
    job: Job
    target: Target
    sources: list[Source]
    prober: Prober
    description: dict[str, Any]  # run.json
    workload: Workload


def _with_defaults(settings: Settings, workload: Workload) -> Settings:
    users = None if settings.rate else settings.users or workload.defaults.users
    if users and settings.sessions:
        users = min(users, settings.sessions)
    duration = settings.duration or (None if settings.sessions else workload.defaults.duration)
    usual_warmup = 0.0 if settings.sessions or not duration else min(60.0, duration / 10)
    warmup = usual_warmup if settings.warmup is None else settings.warmup
    return settings.model_copy(update={"users": users, "duration": duration, "warmup": warmup})


def with_workers(settings: Settings, streams: float, at_once: float) -> Settings:
    """By default, as many as keep each to about half a core, with one core left for everything else."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = min(math.ceil(max(streams / STREAMS_PER_WORKER, at_once / USERS_PER_WORKER)), cores - 1, 256)
    local = settings.workers if settings.workers is not None else 0 if settings.remote_workers else max(1, wanted)
    return settings.model_copy(update={"workers": min(local, settings.users or settings.sessions or local)})


def allow_open_files(connections: float) -> None:
    """Child processes inherit the raised limit. Running out of files must never pass for the server's failure."""
    needed, (soft, hard) = int(connections) + _SPARE_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in (1 << 20 if hard == resource.RLIM_INFINITY else hard, 2 * needed, needed):
        try:
            if needed <= limit:
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
                return
        except (ValueError, OSError):
            continue
    raise BadInput(
        f"This load needs about {needed:,} open files in one process, and the limit is {hard:,}. "
        "Raise it (ulimit -n), or lower the load."
    )


def check_settings(settings: Settings, workload: Workload) -> None:
    parse_slos(settings.slo, [profile.name for profile in workload.classes if len(workload.classes) > 1])
    for flag, address in (("--listen", settings.listen), ("--prometheus", settings.prometheus)):
        if address:
            free_address(address, flag)


def plan_load(settings: Settings, workload: Workload | None = None) -> Load:
    """Whatever can be checked without the target."""
    check_settings(settings, workload := workload or load_workload(settings.workload, settings.set))
    settings, sample = _with_defaults(settings, workload), workload.sample()
    corpora = {corpus for profile in workload.classes if (corpus := workload.corpus(profile.name))}
    for corpus in corpora:
        text.pool(corpus)
    idle_cap_s = float("inf") if settings.max_idle is None else settings.max_idle
    steady = SteadyState(workload, settings.seed, idle_cap_s, with_gaps=not settings.rate)
    at_once = min(settings.users or (settings.rate or 0) * steady.session_s, settings.sessions or float("inf"))
    if at_once > MAX_USERS:
        raise BadInput(f"At this --rate about {at_once:,.0f} sessions would be open, over the limit of {MAX_USERS:,}.")
    agents = sum(len(session.agents) for session in sample) / len(sample)
    settings = with_workers(settings, at_once * steady.duty_cycle, at_once)
    allow_open_files(at_once * agents / ((settings.workers or 0) + settings.remote_workers if settings.target else 1))
    sessions = at_once / steady.session_s * ((settings.duration or float("inf")) + (settings.warmup or 0))
    calls = min(sessions, settings.sessions or sessions) * steady.calls_per_session
    telemetry, reused = named_telemetry(settings), reused_calibration(settings)
    nominal_s = (settings.sessions or 0) / at_once * steady.session_s
    return Load(
        settings, workload, sample, corpora, telemetry, reused, at_once, calls, steady.prompt_tokens_per_call, nominal_s
    )


def _fit(load: Load, prober: Prober, dialect: Dialect) -> tuple[PromptScaling, Dialect]:
    window, steps = prober.target.window, [step for session in load.sample for step in session.steps]
    catalogue = max(
        {s.head.catalogue for s in steps if s.head.catalogue}, key=lambda c: (c.tokens, c.key), default=None
    )
    if catalogue:
        dialect = template.choose_tool_choice(prober, dialect, catalogue)
    if load.fit:
        if window and scale_for(load.sample, window) < load.fit.scale:
            raise BadInput(
                f"This arm's window is smaller than the first's. Start again with --context-window {window}."
            )
        return load.fit, dialect
    measured = template.measure(prober, dialect, load.corpora, any(step.reply_tokens for step in steps), catalogue)
    fit = PromptScaling(scale_for(load.sample, window), window, measured)
    heads = (
        step.head.tokens
        for session in load.sample[:: len(load.sample) // 20 + 1]
        for step in fitted(session, fit).steps
    )
    if window and fit.scale < 1 and max(heads) + 2 * measured.opening_tokens > fit.limit:
        raise BadInput(f"A window of {window:,} tokens cannot hold this workload's tools. Try --set tools.count=0.")
    return fit, dialect


def _traits(load: Load, telemetry: Telemetry, prober: Prober, dialect: Dialect) -> ProbedTraits:
    with_tools = any(step.head.catalogue for session in load.sample for step in session.steps)
    first = next(call for call, _ in prober.sent if call.status == 200)  # its salt is new, so no cache has it
    # An engine always computes a prompt's last token.
    cached_whole = first.prompt_tokens and first.cached_tokens and first.cached_tokens >= first.prompt_tokens - 1
    return ProbedTraits(
        stream=learn_stream(prober, dialect, with_tools),
        cold_prompt_cached=bool(cached_whole),
        refused=prober.refused,
        gpu_utilisation=telemetry.gpu_utilisation,
    )


def _job(load: Load, telemetry: Telemetry, prober: Prober, epoch: float, fit: PromptScaling, dialect: Dialect) -> Job:
    settings = load.settings
    same = "seed users rate sessions affinity session_header replica_header token_budget max_failure_rate"
    return Job(
        workload=describe(load.workload, settings.workload)
        | ({"replay": load.excerpt.public()} if load.excerpt else {}),
        workers=(settings.workers or 0) + settings.remote_workers,
        speed=load.excerpt.speed if load.excerpt else None,
        stop_at_cooldown=load.stop_at_cooldown,
        salt=prober.salt,
        epoch=epoch,
        fit=fit,
        dialect=dialect,
        headers=prober.own_headers,
        traits=_traits(load, telemetry, prober, dialect),
        warmup_s=settings.warmup or 0.0,
        duration_s=settings.duration,
        drain_s=settings.drain,
        timeout_s=settings.timeout,
        max_idle_s=settings.max_idle,
        calibration=plan_calibration(settings, load.sample, load.at_once, fit, telemetry),
        **{name: getattr(settings, name) for name in same.split()},
    )


def _within(load: Load, window: int | None) -> Load:
    """A replay's excerpt again, now that we know which of its calls are too long."""
    if not (load.excerpt and load.whole and window):
        return load
    excerpt = load.excerpt.within(PromptScaling(window=window).limit)
    if not (workload := excerpt.of(load.whole, load.settings.sessions)).recorded:
        raise BadInput(f"Every call is too long for the window of {window:,} tokens. Try --too-long scale.")
    return replace(load, excerpt=excerpt, workload=workload, sample=workload.sample(), calls=excerpt.counts["calls"])


def prepare(load: Load, url: str) -> Prepared:
    settings, epoch, salt = load.settings, time.time(), secrets.token_hex(8)
    target = discover(settings, url)
    load = _within(load, target.window)
    if (reused := load.reused_calibration) and reused["models"] != target.models:
        raise BadInput(f"--calibration: that run measured {', '.join(reused['models'])}, which is another model.")
    telemetry = survey(load.telemetry, target, embedded=not settings.target)
    prober = Prober(settings, target, Clock(epoch), salt)
    dialect, server = find_dialect(prober)
    target = prober.target  # it may have followed a redirect
    job = _job(load, telemetry, prober, epoch, *_fit(load, prober, dialect))
    tool_checks, public = check_tools(prober, job.dialect, load.tool_checks), settings.public()
    fields = job.dialect.fields | public["extra_body"]
    description = {
        "started": datetime.fromtimestamp(epoch, UTC).isoformat(timespec="seconds"),
        "command": settings.command("replay") + load.excerpt.flags() if load.excerpt else settings.command(),
        "salt": salt,
        "simulated": server.pop("simulated"),
        "settings": public | {"model": target.models},
        "server": {"url": target.chat.url} | server,
        "versions": {"loadgen": __version__, "python": platform.python_version(), "locust": version("locust")},
        "hardware": {"client": {"system": platform.system(), "machine": platform.machine(), "cores": os.cpu_count()}},
        "sources": [source.public() for source in telemetry.sources],
        "replicas": telemetry.replicas,
        "calibration": reused,
        "tool_checks": tool_checks,
        "warnings": telemetry.warnings + prober.warnings,
        "job": vars(job) | {"dialect": vars(job.dialect) | {"fields": fields}},
    }
    return Prepared(job, target, telemetry.sources, prober, description, load.workload)
