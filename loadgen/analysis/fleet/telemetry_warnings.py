"""Warnings about the telemetry itself: samples that failed, and readings that cannot be taken as they are."""

from collections import Counter
from collections.abc import Iterator

from loadgen.analysis.fleet.counters import COUNTERS, ComponentMetrics, accumulate
from loadgen.analysis.fleet.metrics import FleetMetrics
from loadgen.analysis.fleet.readings import is_stale
from loadgen.servers.advice import REFRESH_METRICS_SOONER
from loadgen.store.metadata import SampledSource
from loadgen.store.samples import TelemetryLog
from loadgen.store.warnings import RunWarning, WarningKind


def _failed_samples(source: str, log: TelemetryLog) -> Iterator[RunWarning]:
    attempts = len({line.at_s for line in log.lines if line.source == source})
    errors = Counter(failure.error for failure in log.failures if failure.source == source)
    if attempts and not errors:
        return
    extent = f"{errors.total()} of {attempts} samples failed" if errors.total() < attempts else "no sample"
    commonest = max(errors, key=lambda error: errors[error], default="no answer")
    yield RunWarning(WarningKind.SAMPLES_FAILED, f"Telemetry from {source}: {extent}: {commonest}.")


def _component_problems(component: ComponentMetrics) -> Iterator[RunWarning]:
    counters = [accumulate(series.values) for metric, series in component.series.items() if metric in COUNTERS]
    if not all(counter.reliable for counter in counters):
        yield RunWarning(
            WarningKind.COUNTERS_UNRELIABLE,
            f"The counters of {component.source} are unreliable, and are not summed: they go up and down, "
            "as when several processes answer one URL. Give each its own.",
        )
    elif any(counter.resets for counter in counters):
        yield RunWarning(
            WarningKind.COUNTERS_RESET,
            f"The counters of {component.source} were reset during the run: it may have restarted.",
        )
    for metric, reason in component.refused.items():
        yield RunWarning(WarningKind.NVML_REFUSED, f"NVML refused {metric}: {reason}.")


def _reading_problems(metrics: FleetMetrics) -> Iterator[RunWarning]:
    for component in metrics.components:
        for metric, count in component.dropped.items():
            yield RunWarning(
                WarningKind.IMPOSSIBLE_READINGS,
                f"{count:,} readings of {metric} from {component.source} ({component.name}) were impossible, and were "
                "dropped.",
            )
    if metrics.missing_end_s:
        yield RunWarning(
            WarningKind.SAMPLES_STOP_SHORT,
            f"samples.jsonl stops {metrics.missing_end_s:.0f} s before the end of the run, so it gives no totals.",
        )
    stale_sources = {engine.source: engine.refresh_s for engine in metrics.engines if is_stale(engine)}
    for source, refresh_s in stale_sources.items():
        yield RunWarning(
            WarningKind.STALE_ENGINE,
            f"{source} refreshes only every {refresh_s:.0f} s, so its figures are coarse. {REFRESH_METRICS_SOONER}",
        )


def telemetry_warnings(sources: list[SampledSource], log: TelemetryLog, metrics: FleetMetrics) -> list[RunWarning]:
    warnings: list[RunWarning] = []
    for source in sources:
        warnings += _failed_samples(source.name, log)
    for component in metrics.components:
        warnings += _component_problems(component)
    distinct = dict.fromkeys(warnings)  # the components of one source repeat each other
    return [*distinct, *_reading_problems(metrics)]
