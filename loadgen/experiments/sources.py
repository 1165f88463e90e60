"""Which telemetry to sample, and a look at it before the load."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal

from loadgen.endpoint import Endpoint, explain
from loadgen.errors import BadInput
from loadgen.experiments.settings import Settings
from loadgen.experiments.target import Target
from loadgen.telemetry.prometheus import scrape
from loadgen.telemetry.reading import Reading, Unavailable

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
        return {"name": self.name, "flag": self.flag}


@dataclass(frozen=True)
class Telemetry:
    sources: list[Source]
    replicas: list[dict[str, Any]]  # the config's mapping, by the names of its sources
    engines: dict[str, Reading] = field(default_factory=dict)  # as they were before we sent anything
    warnings: list[str] = field(default_factory=list)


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
    return Telemetry(list(found.values()), replicas)


def _look(source: Source) -> list[Reading]:
    try:
        return scrape(source.endpoint, source.only, _LOOK_S) if source.endpoint and source.flag == "metrics" else []
    except Unavailable:
        return []


def _with_key(source: Source, chat: Endpoint) -> Source:
    """LiteLLM's /metrics needs the key. No other host is given it."""
    if not (endpoint := source.endpoint) or endpoint.origin != chat.origin:
        return source
    headers, secrets = chat.headers | endpoint.headers, [*chat.secrets, *endpoint.secrets]
    return replace(source, endpoint=replace(endpoint, headers=headers, secrets=secrets))


def survey(named: Telemetry, target: Target, embedded: bool) -> Telemetry:
    """Look at each page once. With no --metrics, the target's own is tried."""
    root, flags = target.root, {source.flag for source in named.sources}
    sources = [_with_key(source, target.chat) for source in named.sources]
    if embedded and "gpu" not in flags:
        sources.append(Source(root.url + "/gpu/metrics", "gpu", root.at("/gpu/metrics")))
    if "metrics" not in flags:
        sources.append(Source(root.url + "/metrics", "metrics", root.at(root.path + "/metrics")))
    with ThreadPoolExecutor(16) as pool:
        looks = list(pool.map(_look, sources))
    if "metrics" not in flags and not looks[-1]:
        sources.pop()
    seen = [(source, reading) for source, readings in zip(sources, looks, strict=False) for reading in readings]
    engines = {f"{source.name} {reading.unit}": reading for source, reading in seen if reading.kind == "engine"}
    busy = sum(engine.values.get("running", 0) + engine.values.get("waiting", 0) for engine in engines.values())
    warning = f"Other traffic: /metrics showed {busy:.0f} calls in progress before we sent any."
    return Telemetry(sources, named.replicas, engines, [warning] if busy else [])
