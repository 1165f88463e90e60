"""A load's main figures, with no run folder. It is for repeats and searches, which run a load many times."""

import math
import time
from dataclasses import dataclass

import pandas as pd

from loadgen.analysis.cache.hit_rate import NO_USAGE, counted_calls, reported_hit_rate
from loadgen.analysis.latency.calls import latency
from loadgen.analysis.prediction import main_figures
from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.analysis.window import EMPTY_WINDOW, Window, ends, no_usage
from loadgen.protocols.outcome import Outcome
from loadgen.store.call import Call
from loadgen.store.calls_table import table_of
from loadgen.store.job import Job
from loadgen.store.prediction import MainFigures
from loadgen.store.records import Unknown
from loadgen.store.stop import OUT_OF_TIME, Stop
from loadgen.twin.settings import FleetSettings
from loadgen.twin.virtual.load import VirtualLoad
from loadgen.workload.workload import Workload


@dataclass(frozen=True)
class SimulatedCalls:
    calls: pd.DataFrame  # as `Run.calls`, with no chunks
    window: Window
    stop: Stop | None  # why the load ended early, if it did


def simulate(job: Job, workload: Workload, settings: FleetSettings, deadline: float = math.inf) -> SimulatedCalls:
    """Raises TimeoutError at the `deadline`, which is in real, monotonic time."""

    def keep(call: Call, _: object) -> None:
        calls.append(call)
        if time.monotonic() > deadline:
            load.stop(OUT_OF_TIME)

    calls: list[Call] = []
    load = VirtualLoad(job, workload, settings)
    load.watchers.append(keep)
    ending = load.run()
    if ending.stop is OUT_OF_TIME:
        raise TimeoutError
    return SimulatedCalls(table_of(calls), ending.window, ending.stop)


def _output_tokens_per_s(calls: pd.DataFrame, window: Window) -> Figure:
    """Of good calls. Each one's tokens are taken to come evenly after its first."""
    good = calls[calls["outcome"] == Outcome.OK]
    if good["output_tokens"].isna().any():
        return Unknown(no_usage(good))
    first_s = good["start_s"] + good["ttft_s"]
    last_s = ends(good) + 1e-9
    inside_s = last_s.clip(window.start_s, window.loaded_s) - first_s.clip(window.start_s, window.loaded_s)
    tokens = float((good["output_tokens"] * inside_s / (last_s - first_s)).sum())
    return ratio(tokens, window.loaded_s - window.start_s, EMPTY_WINDOW)


def figures_of(calls: pd.DataFrame, window: Window) -> MainFigures[float | None]:
    hit_rate = reported_hit_rate(calls, counted_calls(calls), NO_USAGE)
    return main_figures(latency(calls, window, stalls=[]), _output_tokens_per_s(calls, window), hit_rate)
