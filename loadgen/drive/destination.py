"""Where a worker sends its calls: the run's target and proxy, or those that its own command gave it.

Anyone can speak on the master's channel, so nothing that comes over it decides who sees the worker's key.
"""

from dataclasses import dataclass
from typing import Any

from loadgen.net.endpoint import Endpoint
from loadgen.net.proxy import Proxy


@dataclass(frozen=True)
class Refusal:
    """The worker lacks something that the run needs."""

    lacks: str  # for the run's reason to stop
    advice: str  # for whoever started the worker


def _proxy(endpoint: Endpoint, run: Endpoint, needs_credentials: bool) -> str | Refusal | None:
    """For a worker with no --proxy of its own."""
    if not run.proxy or endpoint.origin != run.origin:
        return None
    shown = Proxy.parse(run.proxy).url
    if needs_credentials:
        advice = f"The run's proxy, {shown}, takes a user and a password. Give the worker its own --proxy with them."
        return Refusal("password for the proxy", advice)
    if not endpoint.tls and (endpoint.headers or endpoint.query):
        advice = f"The run goes through the proxy {shown}, which would see this worker's key. To agree, give --proxy."
        return Refusal("--proxy of its own", advice)
    return run.proxy


def choose_endpoint(order: dict[str, Any], briefing: dict[str, Any]) -> Endpoint | Refusal:
    """`order` comes from the command on this host, and `briefing` from the master."""
    if order.get("whole"):  # a worker that the run itself started
        return Endpoint(**order["endpoint"])
    run = Endpoint(**briefing["endpoint"] | {"ca_file": order.get("ca_file")})
    endpoint = Endpoint(**order["endpoint"]).at(run.path) if order.get("endpoint") else run
    if lacking := sorted(set(briefing["needs"]) - {*endpoint.headers, *["a query"] * bool(endpoint.query)}):
        advice = f"The run sends {', '.join(lacking)}. Give the worker its own key and headers, and --target."
        return Refusal("key for the target", advice)
    proxy = order.get("proxy") or _proxy(endpoint, run, briefing["proxy_needs_credentials"])
    return proxy if isinstance(proxy, Refusal) else endpoint.through(proxy)
