"""Which telemetry to sample, and a look at it before the load."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal

from loadgen.config.settings import Settings
from loadgen.errors import BadInput
from loadgen.net.endpoint import Endpoint, explain
from loadgen.preflight.target import Target
from loadgen.telemetry.prometheus import scrape
from loadgen.telemetry.reading import KeyRefused, Reading, Unavailable

_LOOK_S = 2.0
Flag = Literal["metrics", "gpu"]


@dataclass(frozen=True)
class Source:
    name: str
    flag: Flag
    endpoint: Endpoint | None = None  # None is NVML
    only: dict[str, list[str]] = field(default_factory=dict)  # label patterns
    indexes: list[int] | None = None

    def public(self) -> dict[str, Any]:
        chosen = self.indexes or any(label.lower() != "hostname" for label in self.only)
        return {"name": self.name, "flag": self.flag} | ({"chosen": True} if chosen and self.flag == "gpu" else {})


@dataclass(frozen=True)
class Telemetry:
    sources: list[Source]
    replicas: list[dict[str, Any]]  # the config's mapping, by the names of its sources
    engines: dict[str, Reading] = field(default_factory=dict)  # as they were before we sent anything
    warnings: list[str] = field(default_factory=list)
    gpu_utilisation: dict[str, float] = field(default_factory=dict)  # likewise, by GPU
    metrics_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class _Look:
    source: Source  # with the key that it turned out to need
    readings: list[Reading]
    key_refused: bool = False


def _pods(endpoint: Endpoint, flag: Flag) -> list[Endpoint]:
    """Every address of a headless Service, as it resolves now."""
    if endpoint.tls:
        raise BadInput(f"--{flag}: dns+ works with http:// only, since a certificate does not name each pod's address.")
    try:
        found = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise BadInput(
            f"--{flag}: cannot resolve {endpoint.host}: {explain(error)}. Check the Service's name."
        ) from None
    # A pod with an address in both families would be counted twice.
    family = socket.AF_INET if any(entry[0] == socket.AF_INET for entry in found) else socket.AF_INET6
    return [replace(endpoint, host=host) for host in sorted({str(e[4][0]) for e in found if e[0] == family})]


def _labels(text: str, flag: Flag) -> dict[str, list[str]]:
    pairs = [pair.partition("=") for pair in text.split("&") if text]
    if not all(label and patterns for label, _, patterns in pairs):
        raise BadInput(f"--{flag}: after '#', choose series like #pod=vllm-* or #gpu=0,1&Hostname=node-a.")
    return {label: patterns.split(",") for label, _, patterns in pairs}


def _sources(flag: Flag, given: str, ca_file: str | None) -> list[Source]:
    if flag == "gpu" and "://" not in given:
        if not re.fullmatch(r"nvml(:\d+(,\d+)*)?", given):
            raise BadInput("--gpu takes nvml, nvml:0,1 or a dcgm-exporter's URL, such as http://gpu-host:9400/metrics.")
        return [Source(given, flag, indexes=[int(index) for index in re.findall(r"\d+", given)] or None)]
    url, mark, labels = given.partition("#")
    endpoint, only = Endpoint.parse(url.removeprefix("dns+"), f"--{flag}", ca_file), _labels(labels, flag)
    endpoint = endpoint if endpoint.path.strip("/") else endpoint.at("/metrics")
    endpoints = _pods(endpoint, flag) if url.startswith("dns+") else [endpoint]
    return [Source(each.url + (mark + labels if only else ""), flag, each, only) for each in endpoints]


def named_telemetry(settings: Settings) -> Telemetry:
    found: dict[str, Source] = {}

    def add(flag: Flag, given: list[str]) -> list[str]:
        sources = [source for each in given for source in _sources(flag, each, settings.ca_file)]
        names = []
        for source in sources:
            # URLs that differ only in their query have one public name, which a number then tells apart.
            numbered = (replace(source, name=source.name + f" ({n})" * (n > 1)) for n in count(1))
            names.append(next(each for each in numbered if found.setdefault(each.name, each) == each).name)
        return names

    add("metrics", settings.metrics)
    add("gpu", settings.gpu)
    replicas = [
        dict(replica)
        | {"metrics": add("metrics", [replica.metrics] if replica.metrics else []), "gpus": add("gpu", replica.gpus)}
        for replica in settings.replicas
    ]
    return Telemetry(list(found.values()), replicas, metrics_key=settings.metrics_key)


def _read(source: Source) -> _Look:
    try:
        if source.endpoint:
            return _Look(source, scrape(source.endpoint, source.only, _LOOK_S))
        from loadgen.telemetry.nvml import LocalGpus

        return _Look(source, LocalGpus(source.indexes).read())
    except Unavailable as error:
        return _Look(source, [], isinstance(error, KeyRefused))


def _look(source: Source, metrics_key: str | None) -> _Look:
    """Only a page that asks for a key is given --metrics-key."""
    look = _read(source)
    if not (look.key_refused and metrics_key and source.endpoint):
        return look
    headers = source.endpoint.headers | {"authorization": f"Bearer {metrics_key}"}
    endpoint = replace(source.endpoint, headers=headers, secrets=[*source.endpoint.secrets, metrics_key])
    return _read(replace(source, endpoint=endpoint))


def _with_key(source: Source, chat: Endpoint) -> Source:
    """LiteLLM's /metrics needs the key. No other host is given it."""
    if not (endpoint := source.endpoint) or endpoint.origin != chat.origin:
        return source
    headers, secrets = chat.headers | endpoint.headers, [*chat.secrets, *endpoint.secrets]
    return replace(source, endpoint=replace(endpoint, headers=headers, secrets=secrets))


def _with_proxy(source: Source, chat: Endpoint) -> Source:
    """A page on the target's host, at any port, is reached as the target is. Other hosts are reached directly."""
    if not source.endpoint or source.endpoint.host != chat.host:
        return source
    return replace(source, endpoint=source.endpoint.through(chat.proxy))


def survey(named: Telemetry, target: Target, embedded: bool) -> Telemetry:
    """Look at each page once. With no --metrics, the target's own is tried."""
    root, flags = target.root, {source.flag for source in named.sources}
    sources = [_with_proxy(_with_key(source, target.chat), target.chat) for source in named.sources]
    if embedded and "gpu" not in flags:
        sources.append(Source(root.url + "/gpu/metrics", "gpu", root.at("/gpu/metrics")))
    if "metrics" not in flags:
        sources.append(Source(root.url + "/metrics", "metrics", root.at(root.path + "/metrics")))
    with ThreadPoolExecutor(16) as pool:
        looks = list(pool.map(lambda source: _look(source, named.metrics_key), sources))
    warnings = []
    if "metrics" not in flags and not looks[-1].readings:
        own = looks.pop()
        if own.key_refused:
            warnings.append(f"{own.source.name} refused the key, and is not sampled. Give its own with --metrics-key.")
    engines, utilisation = {}, {}
    for look in looks:
        for reading in look.readings:
            if reading.kind == "engine" and look.source.flag == "metrics":
                engines[f"{look.source.name} {reading.unit}"] = reading
            elif "utilisation" in reading.values:
                utilisation[f"{look.source.name} {reading.unit}"] = reading.values["utilisation"]
    if busy := sum(engine.values.get("running", 0) + engine.values.get("waiting", 0) for engine in engines.values()):
        warnings.append(f"Other traffic: /metrics showed {busy:.0f} calls in progress before we sent any.")
    return Telemetry([look.source for look in looks], named.replicas, engines, warnings, utilisation)
