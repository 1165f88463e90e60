"""Fitting a profile in milliseconds, for tests that do not judge how close it comes."""

from unittest.mock import patch

from loadgen.traces.source import read_trace
from loadgen.workload.fitting import refine
from loadgen.workload.fitting.profile import fit_trace


def quick_fit(path):
    """One round, over a few sessions."""
    with patch.multiple(refine, _ROUNDS=1, _SAMPLE_CALLS=100, _SAMPLE_SESSIONS=10):
        return fit_trace(read_trace(path))
