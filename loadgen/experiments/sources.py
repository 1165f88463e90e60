"""Which telemetry to sample, and a look at it before the load."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal

from loadgen.endpoint import Endpoint
from loadgen.errors import BadInput
from loadgen.experiments.settings import Settings
from loadgen.experiments.target import Target
from loadgen.telemetry.prometheus import scrape
from loadgen.telemetry.reading import Reading, Unavailable

_LOOK_S = 2.0


@dataclass(frozen=True)
class Source:
    name: str
    flag: Literal["metrics", "gpu"]
    endpoint: Endpoint | None = None  # None is NVML
    indexes: list[int] | None = None

    def public(self) -> dict[str, Any]:
        return {"name": self.name, "flag": self.flag}


def _source(flag: Literal["metrics", "gpu"], given: str, ca_file: str | None) -> Source:
    if flag == "gpu" and "://" not in given:
        if not re.fullmatch(r"nvml(:\d+(,\d+)*)?", given):
            raise BadInput("--gpu takes nvml, nvml:0,1 or a dcgm-exporter's URL, such as http://gpu-host:9400/metrics.")
        return Source(given, flag, indexes=[int(index) for index in re.findall(r"\d+", given)] or None)
    endpoint = Endpoint.parse(given, f"--{flag}", ca_file)
    endpoint = endpoint if endpoint.path.strip("/") else endpoint.at("/metrics")
    return Source(endpoint.url, flag, endpoint)


def named_sources(settings: Settings) -> list[Source]:
    sources = [_source("metrics", url, settings.ca_file) for url in settings.metrics]
    sources += [_source("gpu", given, settings.ca_file) for given in settings.gpu]
    return list({source.name: source for source in sources}.values())


def _look(source: Source) -> list[Reading]:
    try:
        return scrape(source.endpoint, _LOOK_S) if source.endpoint and source.flag == "metrics" else []
    except Unavailable:
        return []


def _with_key(source: Source, chat: Endpoint) -> Source:
    """LiteLLM's /metrics needs the key. No other host is given it."""
    if not (endpoint := source.endpoint) or endpoint.origin != chat.origin:
        return source
    headers, secrets = chat.headers | endpoint.headers, [*chat.secrets, *endpoint.secrets]
    return replace(source, endpoint=replace(endpoint, headers=headers, secrets=secrets))


def survey(sources: list[Source], target: Target, simulated: bool) -> tuple[list[Source], list[str]]:
    """The sources to sample, and warnings of other traffic. With no --metrics, the target's own are tried."""
    root, flags = target.root, {source.flag for source in sources}
    sources = [_with_key(source, target.chat) for source in sources]
    if simulated and "gpu" not in flags:
        sources.append(Source(root.url + "/gpu/metrics", "gpu", root.at("/gpu/metrics")))
    if "metrics" not in flags:
        sources.append(Source(root.url + "/metrics", "metrics", root.at(root.path + "/metrics")))
    with ThreadPoolExecutor(16) as pool:
        looks = list(pool.map(_look, sources))
    if "metrics" not in flags and not looks[-1]:
        sources.pop()
    engines = [reading.values for readings in looks for reading in readings if reading.kind == "engine"]
    busy = sum(values.get("running", 0) + values.get("waiting", 0) for values in engines)
    warning = f"Other traffic: /metrics showed {busy:.0f} calls in progress before we sent any."
    return sources, [warning] if busy else []
