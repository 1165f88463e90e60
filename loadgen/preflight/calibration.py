"""Planning the decode-only calibration, or taking over that of an earlier run."""

import statistics
from pathlib import Path
from typing import Any

import orjson

from loadgen.config.settings import Settings
from loadgen.errors import BadInput
from loadgen.preflight.sources import Telemetry
from loadgen.store.folder import SUMMARY
from loadgen.store.job import CalibrationPlan
from loadgen.workload.scaling import PromptScaling
from loadgen.workload.session import Session

SHARE_OF_RUN = 0.1
MIN_BUDGET_S, MAX_BUDGET_S = 1.0, 120.0
MAX_STREAMS = 64  # for each replica
_KV_SHARE = 0.6  # routing is uneven, and a preempted stream measures nothing


def budget_s(settings: Settings) -> float:
    """With --sessions the length of the run is not known, so there is no tenth of it to spend."""
    seconds = min(MAX_BUDGET_S, SHARE_OF_RUN * (settings.duration or 0))
    return seconds if settings.calibration == "on" and seconds >= MIN_BUDGET_S and not settings.sessions else 0.0


def plan_calibration(
    settings: Settings, sample: list[Session], at_once: float, fit: PromptScaling, telemetry: Telemetry
) -> CalibrationPlan | None:
    if not telemetry.engines or not budget_s(settings):
        return None
    replicas, agents = len(telemetry.engines), statistics.fmean(len(session.agents) for session in sample)
    streams = min(MAX_STREAMS * replicas, max(2 * replicas, round(at_once * agents)))
    context = fit.scale * statistics.fmean(step.prompt_tokens for session in sample for step in session.steps)
    context = int(min(context, 0.8 * fit.limit))
    sizes = [engine.info["settings"].get("kv_cache_size_tokens", "") for engine in telemetry.engines.values()]
    room = _KV_SHARE * replicas * min(map(int, sizes)) if all(size.isdigit() for size in sizes) else streams * context
    rest = any(source.flag == "gpu" for source in telemetry.sources)
    return CalibrationPlan(budget_s(settings), replicas, streams, context, int(min(room, streams * context)), rest)


def reused_calibration(settings: Settings) -> dict[str, Any] | None:
    """The decode steps that an earlier run measured. They are copied, so that this run's folder stands alone."""
    if settings.calibration in ("on", "off"):
        return None
    try:
        summary = orjson.loads((Path(settings.calibration) / SUMMARY).read_bytes())
        replicas = {
            name: each["decode_steps"] for name, each in summary["replicas"].items() if each.get("decode_steps")
        }
        reused = {"models": summary["models"], "simulated": summary["simulated"], "replicas": replicas}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise BadInput(
            f"--calibration takes on, off or a finished run's folder, not '{settings.calibration}'."
        ) from None
    if not replicas:
        raise BadInput(f"--calibration: the run in {settings.calibration} measured no decode steps. Use another.")
    return reused
