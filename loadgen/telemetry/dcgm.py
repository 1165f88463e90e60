"""GPU readings from the series of NVIDIA's dcgm-exporter."""

from collections import defaultdict
from dataclasses import replace

from prometheus_client.samples import Sample as Series

from loadgen.store.samples import ComponentInfo, ComponentKind
from loadgen.telemetry.reading import Reading

# By our name for each metric. Where several are listed, the first one present counts.
METRICS = {
    "power_w": ("DCGM_FI_DEV_POWER_USAGE",),
    "energy_j": ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",),
    "memory_bytes": ("DCGM_FI_DEV_FB_USED",),
    "utilisation": ("DCGM_FI_DEV_GPU_UTIL",),
    "sm_clock_mhz": ("DCGM_FI_DEV_SM_CLOCK",),
    "memory_clock_mhz": ("DCGM_FI_DEV_MEM_CLOCK",),
    "temperature_c": ("DCGM_FI_DEV_GPU_TEMP",),
    "throttle_reasons": ("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"),
    "power_limit_w": ("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", "DCGM_FI_DEV_POWER_MGMT_LIMIT"),
}
SERIES_NAMES = frozenset(name for names in METRICS.values() for name in names)
# DCGM's unit in ours: it counts in millijoules, mebibytes and percent.
SCALES = {"energy_j": 1e-3, "memory_bytes": 1 << 20, "utilisation": 0.01}

_BLANK = 1.4e14  # DCGM marks a missing value with a number from 2**47 up
_MIG_SLICE_LABEL = "GPU_I_ID"


def label_of(series: Series, name: str) -> str | None:
    """Releases of dcgm-exporter differ in the case of their labels, as in Hostname and hostname."""
    for label, value in series.labels.items():
        if label.lower() == name.lower():
            return value or None
    return None


def _mig_slices(card: list[Series]) -> list[str] | None:
    """The profile of each slice, if the card is split."""
    profiles = {}
    for series in card:
        if slice_id := series.labels.get(_MIG_SLICE_LABEL):
            profiles[slice_id] = series.labels.get("GPU_I_PROFILE", "")
    return sorted(profiles.values()) or None


def _values(card: list[Series], is_split: bool) -> dict[str, float]:
    """A GPU that is shared or split appears once for each pod or slice, with the whole card's values every time."""
    readable = [series for series in card if series.value < _BLANK]
    value_by_name = {series.name: series.value for series in readable}
    values = {}
    for metric, names in METRICS.items():
        present = [name for name in names if name in value_by_name]
        if present:
            values[metric] = float(value_by_name[present[0]])
    if is_split and "memory_bytes" in values:  # the one value that is the slice's own
        memory_series = [series for series in readable if series.name in METRICS["memory_bytes"]]
        memory_by_slice = {series.labels.get(_MIG_SLICE_LABEL): series.value for series in memory_series}
        values["memory_bytes"] = sum(memory_by_slice.values())
    return {metric: value * SCALES.get(metric, 1) for metric, value in values.items()}


def _read_card(component: str, card: list[Series], page_info: ComponentInfo) -> Reading:
    info = replace(
        page_info,
        name=label_of(card[0], "modelName"),
        driver=label_of(card[0], "DCGM_FI_DRIVER_VERSION"),
        index=label_of(card[0], "gpu"),
        pod=label_of(card[0], "pod"),
        host=label_of(card[0], "Hostname"),
        mig_slices=_mig_slices(card),
    )
    return Reading(ComponentKind.GPU, component, _values(card, is_split=bool(info.mig_slices)), info)


def read_gpus(dcgm_series: list[Series], page_info: ComponentInfo) -> list[Reading]:
    """`page_info` is what the page says of itself."""
    cards: dict[str, list[Series]] = defaultdict(list)
    for series in dcgm_series:
        cards[series.labels.get("UUID") or series.labels.get("gpu", "0")].append(series)
    return [_read_card(component, card, page_info) for component, card in cards.items()]
