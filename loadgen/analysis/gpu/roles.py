"""Which of the sampled GPUs serve our calls. An exporter lists its whole host, with idle cards and other jobs."""

import re
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from loadgen.analysis.fleet.counters import ComponentMetrics
from loadgen.analysis.fleet.readings import is_stale
from loadgen.analysis.window import Window
from loadgen.store.records import Unknown
from loadgen.store.run import Run

CHOOSE_GPUS = "Choose them with --gpu URL#gpu=0,1, --gpu URL#pod=NAME or --gpu nvml:0,1."
_NO_MODEL_BYTES = 1 << 30  # the driver's own share of an empty card is under this
_QUIET, _BUSY = 0.05, 0.5  # utilisation
_MIG_SLICES_IN_A_CARD = 6  # compute slices (of 7) that count as a full card: two 3g slices take all its memory


class GpuRole(StrEnum):
    SERVING = "serving"
    IDLE = "idle"
    OTHER_JOB = "other_job"


@dataclass(frozen=True)
class GpuRoles:
    serving: list[ComponentMetrics]
    unsure: bool  # some of the serving GPUs may be another job's
    shared: bool  # a serving GPU is split by MIG, and not all of its slices are ours


def gpu_name(gpu: ComponentMetrics) -> str:
    host = gpu.info.get("host")
    return f"GPU {gpu.info.get('index', gpu.name)} of {host or gpu.source}"


def _utilisation(gpu: ComponentMetrics, window: Window) -> np.ndarray:
    """Its readings in the window. A stale source gives none, since they may date from before the run."""
    return np.empty(0) if is_stale(gpu) else gpu.within("utilisation", window.start_s, window.end_s)


def _before(run: Run, gpu: ComponentMetrics) -> float | None:
    """Its utilisation before we sent anything. Older run folders did not record that, so use their first sample."""
    if is_stale(gpu) or "utilisation" not in gpu.series:
        return None
    before = run.job.traits.gpu_utilisation.get(f"{gpu.source} {gpu.name}", gpu.series["utilisation"][1][0])
    return float(before) if 0 <= before <= 1 else None


def _holds_nothing(gpu: ComponentMetrics) -> bool:
    if "memory_bytes" not in gpu.series:
        return False
    unused = "utilisation" not in gpu.series or gpu.series["utilisation"][1].max() <= _QUIET
    return bool(unused and gpu.series["memory_bytes"][1].max() < _NO_MODEL_BYTES)


def _follows_our_load(run: Run, gpu: ComponentMetrics, window: Window) -> bool:
    before, during = _before(run, gpu), _utilisation(gpu, window)
    return before is not None and before < _BUSY and len(during) > 0 and during.mean() > before + _QUIET


def _role(run: Run, gpu: ComponentMetrics, window: Window, ours_are_seen: bool) -> GpuRole:
    """With `ours_are_seen`, our own GPUs are accounted for, so one that did not follow our load can be ruled out."""
    if _holds_nothing(gpu):
        return GpuRole.IDLE
    during = _utilisation(gpu, window)
    if not ours_are_seen or not len(during):
        return GpuRole.SERVING
    if gpu.series["utilisation"][1].max() == 0:  # it holds a model that nobody called
        return GpuRole.IDLE
    busy_without_us = (_before(run, gpu) or 0) >= _BUSY and gpu.series["utilisation"][1][0] >= _BUSY
    return GpuRole.OTHER_JOB if busy_without_us else GpuRole.SERVING


def _alike(gpus: list[ComponentMetrics]) -> bool:
    """Whether they use about the same memory, as the GPUs of one deployment do."""
    held = [gpu.series["memory_bytes"][1].max() for gpu in gpus if "memory_bytes" in gpu.series]
    return not held or max(held) <= 1.05 * min(held)


def _shared_by_mig(gpus: list[ComponentMetrics], engines: int) -> bool:
    """Whether a MIG card has slices that our engines do not fill. Power is reported only for the whole card."""
    cards = [gpu.info["mig_slices"] for gpu in gpus if "mig_slices" in gpu.info]
    sizes = [sum(int(found[1]) for name in card if (found := re.search(r"(\d+)g\.", name))) for card in cards]
    return bool(cards) and (min(sizes) < _MIG_SLICES_IN_A_CARD or sum(map(len, cards)) > max(1, engines))


def assign_gpu_roles(
    run: Run, gpus: list[ComponentMetrics], engines: list[ComponentMetrics], window: Window, foreign: bool
) -> GpuRoles:
    """Set each GPU's `role`. One that the user chose by number or pod, or tied to a replica, is always serving.

    `foreign` says that the engines also served traffic that was not ours.
    """
    chosen_sources = {source["name"] for source in run.description["sources"] if source.get("chosen")}
    chosen_sources |= {name for replica in run.description.get("replicas", []) for name in replica["gpus"]}
    chosen = [gpu for gpu in gpus if gpu.sources & chosen_sources]
    following = [gpu for gpu in gpus if _follows_our_load(run, gpu, window)]
    outputs = [engine.increase("output_tokens") for engine in engines]
    all_worked = all(not isinstance(output, Unknown) and output > 0 for output in outputs)
    replicas = max(1, len(engines), run.calls["replica"].nunique())
    ours_are_seen = all_worked and not foreign and len(following) >= replicas
    for gpu in gpus:
        gpu.role = GpuRole.SERVING if gpu in chosen else _role(run, gpu, window, ours_are_seen)
    serving = [gpu for gpu in gpus if gpu.role == GpuRole.SERVING]
    unproven = any(gpu not in chosen and gpu not in following for gpu in serving)
    # With no engine sampled we cannot count the replicas, so GPUs that are alike pass for one deployment.
    surplus = len(serving) > replicas and (bool(engines) or not _alike(serving))
    return GpuRoles(serving, unproven and surplus, _shared_by_mig(serving, len(engines)))


def gpu_role_warnings(gpus: list[ComponentMetrics], roles: GpuRoles) -> list[str]:
    warnings = []
    for role, why in (
        (GpuRole.IDLE, "they did no work"),
        (GpuRole.OTHER_JOB, "they were busy before we sent anything"),
    ):
        if names := [gpu_name(gpu) for gpu in gpus if gpu.role == role]:
            warnings.append(f"Energy and cost leave out {len(names)} GPUs, since {why}: {', '.join(names)}.")
    if roles.unsure:
        warnings.append(
            f"Energy and cost count {len(roles.serving)} GPUs, and we cannot tell that all of them serve the target. "
            + CHOOSE_GPUS
        )
    return warnings
