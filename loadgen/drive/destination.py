"""Where a worker sends its calls: the run's target and proxy, or those that its own command gave it.

Anyone can speak on the master's channel, so nothing that comes over it decides who sees the worker's key.
"""

from dataclasses import dataclass, replace

from loadgen.net.endpoint import Endpoint
from loadgen.net.proxy import Proxy
from loadgen.store.drive_orders import Briefing, WorkerOrder, credentials_of


@dataclass(frozen=True)
class Refusal:
    """The worker lacks something that the run needs."""

    lacks: str  # for the run's reason to stop
    advice: str  # for whoever started the worker


def _through_runs_proxy(endpoint: Endpoint, briefing: Briefing) -> Endpoint | Refusal:
    """For a worker with no --proxy of its own."""
    proxy = briefing.endpoint.proxy
    if not proxy or endpoint.origin != briefing.endpoint.origin:
        return endpoint.through(None)
    shown = Proxy.parse(proxy).url
    if briefing.proxy_needs_credentials:
        advice = f"The run's proxy, {shown}, takes a user and a password. Give the worker its own --proxy with them."
        return Refusal("password for the proxy", advice)
    if not endpoint.tls and credentials_of(endpoint):
        advice = f"The run goes through the proxy {shown}, which would see this worker's key. To agree, give --proxy."
        return Refusal("--proxy of its own", advice)
    return endpoint.through(proxy)


def _own_endpoint(own: list[Endpoint], briefing: Briefing) -> Endpoint | Refusal:
    """A lone --target may be another way to the run's. Among several, only its address says which arm's it is."""
    wanted = briefing.endpoint
    if len(own) == 1 and not (briefing.series and briefing.series.has_several_targets):
        return own[0].at(wanted.path)
    for endpoint in own:
        if endpoint.origin == wanted.origin:
            return endpoint.at(wanted.path)
    advice = (
        f"This run goes to {wanted.origin}. Give the worker a --target for each arm, at the experiment's addresses."
    )
    return Refusal("--target for this arm", advice)


def choose_endpoint(order: WorkerOrder, briefing: Briefing) -> Endpoint | Refusal:
    """`order` comes from the command on this host, and `briefing` from the master."""
    if order.started_by_run and order.endpoint:
        return order.endpoint
    if order.endpoint:
        endpoint = _own_endpoint([order.endpoint, *order.other_endpoints], briefing)
        if isinstance(endpoint, Refusal):
            return endpoint
    else:
        endpoint = replace(briefing.endpoint, ca_file=order.ca_file)
    if lacking := sorted(set(briefing.needs) - set(credentials_of(endpoint))):
        advice = f"The run sends {', '.join(lacking)}. Give the worker its own key and headers, and --target."
        return Refusal("key for the target", advice)
    if order.proxy:
        return endpoint.through(order.proxy)
    return _through_runs_proxy(endpoint, briefing)
