"""Readings from a Prometheus page: an engine's, a gateway's or dcgm-exporter's.

Only known series are kept, summed over their labels: LiteLLM's labels hold e-mail addresses and key hashes.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from loadgen.endpoint import NETWORK_ERRORS, Endpoint, explain, get
from loadgen.telemetry import names
from loadgen.telemetry.reading import Reading, Unavailable

TIMEOUT_S = 5.0
_TABLES = (names.ENGINE, names.GATEWAY, names.GPU, names.SGLANG_SETTINGS)
_KNOWN = [name for table in _TABLES for group in table.values() for name in group]
_KNOWN += [names.CACHE_CONFIG, names.PROCESS_START, names.SIMULATED]
_LINES = re.compile(rf"^(?:{'|'.join(_KNOWN)})[{{ ].*", re.MULTILINE)
_DCGM_BLANK = 1.4e14  # DCGM marks a missing value with a number from 2**47 up
_GPU_LABELS = {
    "modelName": "name",
    "DCGM_FI_DRIVER_VERSION": "driver",
    "gpu": "index",
    "pod": "pod",
    "Hostname": "host",
}


def _samples(page: str) -> list[Sample]:
    """The library's parser is slow, so it sees only the lines that we want."""
    samples = []
    for line in _LINES.findall(page):
        try:
            samples += [sample for family in text_string_to_metric_families(line) for sample in family.samples]
        except (ValueError, IndexError):
            continue
    return [sample for sample in samples if math.isfinite(sample.value) and sample.value >= 0]


def _values(table: Mapping[str, tuple[str, ...]], samples: list[Sample], add: bool = True) -> dict[str, float]:
    found: dict[str, float] = {}
    for sample in samples:
        found[sample.name] = sample.value + (found.get(sample.name, 0.0) if add else 0.0)
    present = {ours: [name for name in theirs if name in found] for ours, theirs in table.items()}
    return {ours: found[theirs[0]] for ours, theirs in present.items() if theirs}


def _engine(unit: str, samples: list[Sample], shared: dict[str, Any]) -> Reading:
    config = next((sample.labels for sample in samples if sample.name == names.CACHE_CONFIG), {})
    settings = {name: value for name, value in config.items() if name != "engine" and value != "None"}
    info = shared | {"engine": samples[0].name.partition(":")[0], "settings": settings}
    return Reading("engine", unit, _values(names.ENGINE, samples), info)


def _sglang(samples: list[Sample], shared: dict[str, Any]) -> Reading:
    """One unit for the server: its token counters do not say which data-parallel scheduler did the work.

    Other ranks repeat rank 0's scheduler series, and those with a priority break down a gauge's total.
    """
    samples = [sample for sample in samples if sample.labels.get("pp_rank", "0") == "0"]
    ranks: dict[str | None, str] = {}
    for sample in (sample for sample in samples if "tp_rank" in sample.labels):
        ranks.setdefault(sample.labels.get("dp_rank"), sample.labels["tp_rank"])
    samples = [
        sample
        for sample in samples
        if "tp_rank" not in sample.labels
        or (sample.labels["tp_rank"] == ranks[sample.labels.get("dp_rank")] and not sample.labels.get("priority"))
    ]
    values, schedulers = _values(names.ENGINE, samples), max(1, len(ranks))
    if "kv_usage" in values:
        values["kv_usage"] /= schedulers
    if "prompt_tokens" in values:  # the series appears only with the first hit
        values.setdefault("cache_hits", 0.0)
    settings = {name: f"{size:.0f}" for name, size in _values(names.SGLANG_SETTINGS, samples, add=False).items()}
    return Reading("engine", "0", values, shared | {"engine": "sglang", "settings": settings, "schedulers": schedulers})


def _gpu(unit: str, samples: list[Sample], shared: dict[str, Any]) -> Reading:
    # A GPU that is shared or split appears once for each pod or slice, with the whole card's values every time.
    values = _values(names.GPU, [sample for sample in samples if sample.value < _DCGM_BLANK], add=False)
    info = {ours: samples[0].labels[label] for label, ours in _GPU_LABELS.items() if samples[0].labels.get(label)}
    return Reading("gpu", unit, {k: v * names.GPU_UNITS.get(k, 1) for k, v in values.items()}, shared | info)


def _matches(sample: Sample, only: Mapping[str, list[str]]) -> bool:
    return all(any(fnmatchcase(sample.labels.get(label, ""), p) for p in patterns) for label, patterns in only.items())


def parse(page: str, only: Mapping[str, list[str]] | None = None) -> list[Reading]:
    """`only` keeps the series whose labels match its patterns, such as {"pod": ["vllm-*"]}."""
    engines: dict[str, list[Sample]] = defaultdict(list)
    gpus: dict[str, list[Sample]] = defaultdict(list)
    gateway, sglang, shared = [], [], dict[str, Any]()
    for sample in _samples(page):
        if sample.name == names.SIMULATED:
            shared["simulated"] = True
        elif sample.name == names.PROCESS_START:
            shared["started"] = sample.value
        elif only and not _matches(sample, only):
            continue
        elif sample.name.startswith("DCGM_"):
            gpus[sample.labels.get("UUID") or sample.labels.get("gpu", "0")].append(sample)
        elif sample.name.startswith("sglang:"):
            sglang.append(sample)
        elif sample.name.startswith("litellm_"):
            gateway.append(sample)
        else:
            engines[sample.labels.get("engine", "0")].append(sample)
    readings = [_engine(unit, samples, shared) for unit, samples in engines.items()]
    readings += [_sglang(sglang, shared)] if sglang else []
    readings += [_gpu(unit, samples, shared) for unit, samples in gpus.items()]
    return readings + ([Reading("gateway", "0", _values(names.GATEWAY, gateway), shared)] if gateway else [])


def scrape(
    endpoint: Endpoint, only: Mapping[str, list[str]] | None = None, timeout_s: float = TIMEOUT_S
) -> list[Reading]:
    try:
        status, _, body = get(endpoint, timeout_s)
    except NETWORK_ERRORS as error:
        raise Unavailable(explain(error)) from error
    if status != 200:
        raise Unavailable(f"HTTP {status}")
    if not (readings := parse(body.decode(errors="replace"), only)):
        raise Unavailable("no series has those labels" if only else "the page has no metric that we know")
    return readings
