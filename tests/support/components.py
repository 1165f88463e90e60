"""Engines and GPUs whose series are written by hand, with a reading each second from 0."""

import numpy as np

from loadgen.analysis.fleet.counters import ComponentMetrics, Series
from loadgen.store.samples import ComponentKind


def _sampled(kind, readings):
    series = {
        metric: Series(np.arange(len(values), dtype=float), np.array(values, float))
        for metric, values in readings.items()
    }
    return ComponentMetrics("http://fleet", kind, "0", series)


def sampled_engine(**readings):
    return _sampled(ComponentKind.ENGINE, readings)


def sampled_gpu(**readings):
    return _sampled(ComponentKind.GPU, readings)
