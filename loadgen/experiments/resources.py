"""What a load needs of this host: worker processes and open files."""

import math
import os
import resource
from contextlib import suppress

from loadgen.config.settings import MAX_WORKERS, Settings
from loadgen.errors import BadInput
from loadgen.store.job import STREAMS_PER_WORKER

USERS_PER_WORKER = 20_000
_SPARE_FILES = 64  # beyond the connections
_FILES_IF_UNLIMITED = 1 << 20


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _default_workers(calls_in_flight: float, open_sessions: float) -> int:
    """As many as keep each to about half a core, with one core left for everything else."""
    wanted = math.ceil(max(calls_in_flight / STREAMS_PER_WORKER, open_sessions / USERS_PER_WORKER))
    return max(1, min(wanted, _usable_cores() - 1, MAX_WORKERS))


def with_workers(settings: Settings, calls_in_flight: float, open_sessions: float) -> Settings:
    """The settings with their number of local workers decided. No worker is left without a session."""
    if settings.twin:
        workers = 1
    elif settings.workers is not None:
        workers = settings.workers
    elif settings.remote_workers:
        workers = 0
    else:
        workers = _default_workers(calls_in_flight, open_sessions)
    most = settings.users or settings.sessions or workers
    return settings.model_copy(update={"workers": min(workers, most)})


def allow_open_files(connections: float) -> None:
    """Child processes inherit the raised limit. Running out of files must never pass for the server's failure."""
    needed = int(connections) + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = _FILES_IF_UNLIMITED if hard == resource.RLIM_INFINITY else hard
    for limit in (highest, 2 * needed, needed):  # macOS refuses limits that its hard limit seems to allow
        if limit >= needed:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
                return
    raise BadInput(
        f"This load needs about {needed:,} open files in one process, and the limit is {hard:,}. "
        "Raise it (ulimit -n), or lower the load."
    )


def allow_connections(settings: Settings, open_agents: float) -> None:
    """Each agent has a connection. The workers share them out, but the simulated fleet holds them all."""
    if settings.twin:
        return
    processes = settings.all_workers if settings.target else 1
    allow_open_files(open_agents / processes)
