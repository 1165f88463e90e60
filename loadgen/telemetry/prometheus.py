"""Readings from a Prometheus page: an engine's, a gateway's or dcgm-exporter's.

Only known series are kept, summed over their labels: a gateway's labels may hold e-mail addresses and key hashes.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from http import HTTPStatus

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample as Series

from loadgen.net.endpoint import NETWORK_ERRORS, Endpoint, explain, get
from loadgen.servers.registry import ENGINES, GATEWAYS, SERVER_OF_SERIES, restore_series_names
from loadgen.store.samples import ComponentInfo, ComponentKind
from loadgen.telemetry import dcgm
from loadgen.telemetry.reading import KeyRefused, Reading, Unavailable

TIMEOUT_S = 5.0

LabelPatterns = Mapping[str, list[str]]  # such as {"pod": ["engine-*"]}

_PROCESS_START = "process_start_time_seconds"
_SIMULATED = "loadgen_simulated"
_KNOWN_NAMES = [*SERVER_OF_SERIES, *dcgm.SERIES_NAMES, _PROCESS_START, _SIMULATED]
_KNOWN_LINES = re.compile(rf"^(?:{'|'.join(_KNOWN_NAMES)})[{{ ].*", re.MULTILINE)


def _is_usable(series: Series) -> bool:
    """A GPU's impossible readings are kept, for the analysis to count."""
    return math.isfinite(series.value) and (series.value >= 0 or series.name in dcgm.SERIES_NAMES)


def _known_series(page: str) -> list[Series]:
    """The library's parser is slow, so it sees only the lines that we want."""
    parsed = []
    for line in _KNOWN_LINES.findall(restore_series_names(page)):
        try:
            parsed += [series for family in text_string_to_metric_families(line) for series in family.samples]
        except (ValueError, IndexError):
            continue
    return [series for series in parsed if _is_usable(series)]


def _page_info(known_series: list[Series]) -> ComponentInfo:
    """What a page says of the process that serves it."""
    info = ComponentInfo()
    for series in known_series:
        if series.name == _SIMULATED:
            info = replace(info, simulated=True)
        elif series.name == _PROCESS_START:
            info = replace(info, started=series.value)
    return info


def _matches(series: Series, only: LabelPatterns) -> bool:
    for label, patterns in only.items():
        value = dcgm.label_of(series, label) or ""
        if not any(fnmatchcase(value, pattern) for pattern in patterns):
            return False
    return True


def _read_engines(series_by_server: Mapping[str, list[Series]], page_info: ComponentInfo) -> list[Reading]:
    readings = []
    for name, engine in ENGINES.items():
        if name not in series_by_server:
            continue
        for metrics in engine.read_metrics(series_by_server[name]):
            info = replace(page_info, engine=name, settings=dict(metrics.settings), schedulers=metrics.schedulers)
            readings.append(Reading(ComponentKind.ENGINE, metrics.index, metrics.values, info))
    return readings


def _read_gateways(series_by_server: Mapping[str, list[Series]], page_info: ComponentInfo) -> list[Reading]:
    return [
        Reading(ComponentKind.GATEWAY, metrics.index, metrics.values, page_info)
        for name, gateway in GATEWAYS.items()
        if name in series_by_server
        for metrics in gateway.read_metrics(series_by_server[name])
    ]


def parse(page: str, only: LabelPatterns | None = None) -> list[Reading]:
    """`only` keeps the series whose labels match its patterns."""
    known_series = _known_series(page)
    page_info = _page_info(known_series)
    series_by_server: dict[str, list[Series]] = defaultdict(list)
    dcgm_series = []
    for series in known_series:
        if only and not _matches(series, only):
            continue
        if series.name in dcgm.SERIES_NAMES:
            dcgm_series.append(series)
        elif server := SERVER_OF_SERIES.get(series.name):
            series_by_server[server.name].append(series)
    return [
        *_read_engines(series_by_server, page_info),
        *dcgm.read_gpus(dcgm_series, page_info),
        *_read_gateways(series_by_server, page_info),
    ]


def scrape(endpoint: Endpoint, only: LabelPatterns | None = None, timeout_s: float = TIMEOUT_S) -> list[Reading]:
    try:
        response = get(endpoint, timeout_s)
    except NETWORK_ERRORS as error:
        raise Unavailable(explain(error)) from error
    if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise KeyRefused(f"HTTP {response.status}; give the page's own key with --metrics-key")
    if response.status != HTTPStatus.OK:
        raise Unavailable(f"HTTP {response.status}")
    readings = parse(response.body.decode(errors="replace"), only)
    if not readings:
        raise Unavailable("no series has those labels" if only else "the page has no metric that we know")
    return readings
