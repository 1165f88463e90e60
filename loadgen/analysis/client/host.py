"""Whether a fleet that shares its host with a worker had to wait for a CPU."""

import ipaddress
from statistics import fmean
from urllib.parse import urlsplit

from loadgen.store.run import Run

MAX_HOST_CPU_SHARE = 0.9


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def saturated_host_cpu_share(run: Run) -> float | None:
    """How busy that host's CPUs were over the whole run. None if they had room, or if the target is not on loopback."""
    beside_fleet = {ready.worker for ready in run.log.workers if ready.target and _is_loopback(ready.target)}
    shares = [
        reading.host_cpu_share
        for reading in run.log.health
        if reading.worker in beside_fleet and reading.host_cpu_share is not None
    ]
    return fmean(shares) if shares and fmean(shares) > MAX_HOST_CPU_SHARE else None


def saturated_host_note(cpu_share: float) -> str:
    return (
        f"The target is on loopback, and this host's CPUs were {cpu_share:.0%} busy. If the fleet runs here, "
        "waiting for a CPU made it seem slower than it is, and the margins given here do not allow for that."
    )
