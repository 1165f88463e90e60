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

from loadgen.net.endpoint import NETWORK_ERRORS, Endpoint, explain, get
from loadgen.servers import metric_names as names
from loadgen.store.samples import ComponentInfo, ComponentKind
from loadgen.telemetry.reading import KeyRefused, Reading, Unavailable

TIMEOUT_S = 5.0
_TABLES = (names.ENGINE, names.GATEWAY, names.GPU, names.SGLANG_SETTINGS)
_KNOWN = [name for table in _TABLES for group in table.values() for name in group]
_KNOWN += [names.CACHE_CONFIG, names.PROCESS_START, names.SIMULATED]
_KNOWN += [names.PROMPT_TOKENS_BY_SOURCE, names.SGLANG_FORWARD_SECONDS]
_LINES = re.compile(rf"^(?:{'|'.join(_KNOWN)})[{{ ].*", re.MULTILINE)
# Ray Serve puts `ray_` first, and it and other relays of OpenTelemetry turn the colon into an underscore.
_RELAYED = re.compile(r"^(?:ray_)?(vllm|sglang)[:_]", re.MULTILINE)
_RAY_COUNTERS = [name.removesuffix("_total") for name in _KNOWN if re.fullmatch("vllm:.*_total", name)]
_WITHOUT_TOTAL = re.compile(rf"^({'|'.join(_RAY_COUNTERS)})(?=[{{ ])", re.MULTILINE)
_SGLANG_LATE_COUNTERS = ("prompt_tokens", "output_tokens", "requests", "cache_queries", "cache_hits", "preemptions")
_NOT_SETTINGS = ("engine", "ReplicaId", "WorkerId", "NodeAddress", "SessionName", "Component", "Version", "IsHeadNode")
_DCGM_BLANK = 1.4e14  # DCGM marks a missing value with a number from 2**47 up
_GPU_LABELS = {
    "modelname": "name",
    "dcgm_fi_driver_version": "driver",
    "gpu": "index",
    "pod": "pod",
    "hostname": "host",
}


def _reading(kind: ComponentKind, name: str, values: dict[str, float], info: dict[str, Any]) -> Reading:
    return Reading(kind, name, values, ComponentInfo.from_dict(info))


def _plain_names(page: str) -> str:
    """Ray Serve's page under vLLM's own names. It may give a counter without `_total`, beside the full name or not."""
    if not re.search(r"^(ray_vllm|vllm_|sglang_)", page, re.MULTILINE):
        return page
    page = _RELAYED.sub(r"\1:", page)
    both = {name for name in _RAY_COUNTERS if f"\n{name}_total" in f"\n{page}"}
    return _WITHOUT_TOTAL.sub(lambda found: "#" if found[1] in both else f"{found[1]}_total", page)


def _samples(page: str) -> list[Sample]:
    """The library's parser is slow, so it sees only the lines that we want."""
    samples = []
    for line in _LINES.findall(_plain_names(page)):
        try:
            samples += [sample for family in text_string_to_metric_families(line) for sample in family.samples]
        except (ValueError, IndexError):
            continue
    # A GPU's impossible readings are kept, for the analysis to count.
    return [s for s in samples if math.isfinite(s.value) and (s.value >= 0 or s.name.startswith("DCGM_"))]


def _label(sample: Sample, name: str) -> str:
    """Releases of dcgm-exporter differ in the case of their labels, as in Hostname and hostname."""
    return next((value for label, value in sample.labels.items() if label.lower() == name.lower()), "")


def _by_label(samples: list[Sample], name: str, label: str) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for sample in samples:
        if sample.name == name:
            sums[sample.labels.get(label, "")] += sample.value
    return dict(sums)


def _values(table: Mapping[str, tuple[str, ...]], samples: list[Sample], add: bool = True) -> dict[str, float]:
    found: dict[str, float] = {}
    for sample in samples:
        found[sample.name] = sample.value + (found.get(sample.name, 0.0) if add else 0.0)
    present = {ours: [name for name in theirs if name in found] for ours, theirs in table.items()}
    return {ours: found[theirs[0]] for ours, theirs in present.items() if theirs}


def _engine(unit: str, samples: list[Sample], shared: dict[str, Any]) -> Reading:
    config = next((sample.labels for sample in samples if sample.name == names.CACHE_CONFIG), {})
    settings = {name: value for name, value in config.items() if name not in _NOT_SETTINGS and value != "None"}
    family = samples[0].name.partition(":")[0].replace("lmcache", "vllm")
    values = _values(names.ENGINE, samples)
    if by_source := _by_label(samples, names.PROMPT_TOKENS_BY_SOURCE, "source"):
        external = by_source.get("external_kv_transfer", 0.0)
        values.setdefault("external_hits", external)
        values.setdefault("cached_tokens", by_source.get("local_cache_hit", 0.0) + external)
    return _reading(ComponentKind.ENGINE, unit, values, shared | {"engine": family, "settings": settings})


def _engine_name(sample: Sample) -> str:
    """Each of Ray Serve's replicas calls its own engine 0."""
    replica = sample.labels.get("ReplicaId") or sample.labels.get("WorkerId")
    engine = sample.labels.get("engine", "0")
    return f"{replica}/{engine}" if replica else engine


def _forward_seconds(samples: list[Sample]) -> dict[str, float]:
    """SGLang's own timing of the GPU, by the mode of each forward pass. Drafting and verifying count as decode."""
    by_mode = _by_label(samples, names.SGLANG_FORWARD_SECONDS, "category")
    seconds = dict.fromkeys(("gpu_prefill_s", "gpu_decode_s", "gpu_mixed_s"), 0.0) if by_mode else {}
    for category, amount in by_mode.items():
        mode = category.removeprefix("forward_")
        if mode in ("extend", "split_prefill"):
            seconds["gpu_prefill_s"] += amount
        elif mode != "idle":
            seconds["gpu_mixed_s" if mode == "mixed" else "gpu_decode_s"] += amount
    return seconds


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
    values = dict.fromkeys(_SGLANG_LATE_COUNTERS, 0.0) | values  # each appears only once it has moved
    values["cached_tokens"] = values["cache_hits"]
    by_tier = _by_label(samples, names.SGLANG_CACHED_TOKENS, "cache_source")
    values["external_hits"] = sum(hits for tier, hits in by_tier.items() if tier.startswith(("host", "storage")))
    values |= _forward_seconds(samples)
    settings = {name: f"{size:.0f}" for name, size in _values(names.SGLANG_SETTINGS, samples, add=False).items()}
    return _reading(
        ComponentKind.ENGINE, "0", values, shared | {"engine": "sglang", "settings": settings, "schedulers": schedulers}
    )


def _gpu(unit: str, samples: list[Sample], shared: dict[str, Any]) -> Reading:
    # A GPU that is shared or split appears once for each pod or slice, with the whole card's values every time.
    read = [sample for sample in samples if sample.value < _DCGM_BLANK]
    values = _values(names.GPU, read, add=False)
    labels = {ours: _label(samples[0], label) for label, ours in _GPU_LABELS.items()}
    info: dict[str, Any] = {name: value for name, value in labels.items() if value}
    if slices := {s.labels["GPU_I_ID"]: s.labels.get("GPU_I_PROFILE", "") for s in samples if s.labels.get("GPU_I_ID")}:
        info["mig_slices"] = sorted(slices.values())
        memory = {s.labels.get("GPU_I_ID"): s.value for s in read if s.name in names.GPU["memory_bytes"]}
        values |= {"memory_bytes": sum(memory.values())} if memory else {}  # the one value that is the slice's own
    return _reading(
        ComponentKind.GPU, unit, {k: v * names.GPU_UNITS.get(k, 1) for k, v in values.items()}, shared | info
    )


def _matches(sample: Sample, only: Mapping[str, list[str]]) -> bool:
    return all(any(fnmatchcase(_label(sample, label), p) for p in patterns) for label, patterns in only.items())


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
            engines[_engine_name(sample)].append(sample)
    readings = [_engine(unit, samples, shared) for unit, samples in engines.items()]
    readings += [_sglang(sglang, shared)] if sglang else []
    readings += [_gpu(unit, samples, shared) for unit, samples in gpus.items()]
    return readings + (
        [_reading(ComponentKind.GATEWAY, "0", _values(names.GATEWAY, gateway), shared)] if gateway else []
    )


def scrape(
    endpoint: Endpoint, only: Mapping[str, list[str]] | None = None, timeout_s: float = TIMEOUT_S
) -> list[Reading]:
    try:
        status, _, body = get(endpoint, timeout_s)
    except NETWORK_ERRORS as error:
        raise Unavailable(explain(error)) from error
    if status in (401, 403):
        raise KeyRefused(f"HTTP {status}; give the page's own key with --metrics-key")
    if status != 200:
        raise Unavailable(f"HTTP {status}")
    if not (readings := parse(body.decode(errors="replace"), only)):
        raise Unavailable("no series has those labels" if only else "the page has no metric that we know")
    return readings
