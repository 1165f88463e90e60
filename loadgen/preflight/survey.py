"""One look at each source of telemetry, before we send any call."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from loadgen.net.endpoint import Endpoint
from loadgen.preflight.options import TelemetryOptions
from loadgen.preflight.sources import NamedSources, Source, name_sources
from loadgen.preflight.target import server_root
from loadgen.store.metadata import ReplicaSources, SourceFlag
from loadgen.store.samples import ComponentKind
from loadgen.store.warnings import RunWarning, WarningKind
from loadgen.telemetry.prometheus import scrape
from loadgen.telemetry.reading import KeyRefused, Reading, Unavailable

_TIMEOUT_S = 2.0
_PAGES_AT_ONCE = 16


@dataclass(frozen=True)
class Telemetry:
    """What to sample during the run, and what it showed beforehand."""

    sources: list[Source]  # each with the key and the proxy that it needs
    replicas: list[ReplicaSources]
    engines: dict[str, Reading]  # by the source's name, a space, and the engine's
    gpu_utilisation: dict[str, float]  # from 0 to 1, by names of the same form
    warnings: list[RunWarning]


@dataclass(frozen=True)
class _FirstScrape:
    source: Source  # with the key that it turned out to need
    readings: list[Reading]
    key_refused: bool = False


def _scrape_once(source: Source) -> _FirstScrape:
    try:
        if source.endpoint:
            return _FirstScrape(source, scrape(source.endpoint, source.only, _TIMEOUT_S))
        from loadgen.telemetry.nvml import LocalGpus

        return _FirstScrape(source, LocalGpus(source.indexes).read())
    except Unavailable as error:
        return _FirstScrape(source, [], key_refused=isinstance(error, KeyRefused))


def _first_scrape(source: Source, metrics_key: str | None) -> _FirstScrape:
    """Only a page that asks for a key is given --metrics-key."""
    first = _scrape_once(source)
    if not (first.key_refused and metrics_key and source.endpoint):
        return first
    headers = source.endpoint.headers | {"authorization": f"Bearer {metrics_key}"}
    endpoint = replace(source.endpoint, headers=headers, secrets=[*source.endpoint.secrets, metrics_key])
    return _scrape_once(replace(source, endpoint=endpoint))


def _with_targets_access(source: Source, target: Endpoint) -> Source:
    """A gateway's own /metrics may need the target's key, which no other origin is given.

    A page on the target's host, at any port, is reached through the target's proxy. Other hosts are reached directly.
    """
    page = source.endpoint
    if page is None or page.host != target.host:
        return source
    if page.origin == target.origin:
        page = replace(page, headers=target.headers | page.headers, secrets=[*target.secrets, *page.secrets])
    return replace(source, endpoint=page.through(target.proxy))


def _busy_warnings(engines: dict[str, Reading]) -> list[RunWarning]:
    calls = sum(engine.values.get("running", 0) + engine.values.get("waiting", 0) for engine in engines.values())
    if not calls:
        return []
    message = f"Other traffic: /metrics showed {calls:.0f} calls in progress before we sent any."
    return [RunWarning(WarningKind.BUSY_BEFORE_LOAD, message)]


def survey_telemetry(named: NamedSources, target: Endpoint, embedded: bool) -> Telemetry:
    """With no --metrics, the target's own page is tried. `embedded` says that the target is our own simulator."""
    root = server_root(target)
    flags = {source.flag for source in named.sources}
    tries_own_page = SourceFlag.METRICS not in flags
    sources = [_with_targets_access(source, target) for source in named.sources]
    if embedded and SourceFlag.GPU not in flags:
        sources.append(Source(root.url + "/gpu/metrics", SourceFlag.GPU, root.at("/gpu/metrics")))
    if tries_own_page:
        sources.append(Source(root.url + "/metrics", SourceFlag.METRICS, root.at(root.path + "/metrics")))
    with ThreadPoolExecutor(_PAGES_AT_ONCE) as pool:
        scrapes = list(pool.map(lambda source: _first_scrape(source, named.metrics_key), sources))

    warnings = []
    if tries_own_page and not scrapes[-1].readings:
        own_page = scrapes.pop()
        if own_page.key_refused:
            message = f"{own_page.source.name} refused the key, and is not sampled. Give its own with --metrics-key."
            warnings.append(RunWarning(WarningKind.METRICS_KEY_REFUSED, message))

    engines = {}
    gpu_utilisation = {}
    for first in scrapes:
        for reading in first.readings:
            name = f"{first.source.name} {reading.component}"
            if reading.kind == ComponentKind.ENGINE and first.source.flag == SourceFlag.METRICS:
                engines[name] = reading
            elif "utilisation" in reading.values:
                gpu_utilisation[name] = reading.values["utilisation"]
    return Telemetry(
        sources=[first.source for first in scrapes],
        replicas=named.replicas,
        engines=engines,
        gpu_utilisation=gpu_utilisation,
        warnings=warnings + _busy_warnings(engines),
    )


def answering_engines(options: TelemetryOptions, target: Endpoint) -> dict[str, Reading]:
    """Each engine that answers now. A headless Service is resolved afresh."""
    return survey_telemetry(name_sources(options), target, embedded=False).engines
