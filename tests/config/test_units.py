"""Durations and counts as people write them."""

from pathlib import Path

import pytest
from support.command import assert_refused, invoke

from loadgen.config import units


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), ("1h 30m", 5400), ("2", 2), ("1.5 min", 90)])
def test_durations(text, seconds):
    assert units.seconds(text) == seconds


@pytest.mark.parametrize(("text", "count"), [("68k", 68_000), ("68,000", 68_000), ("1.5M", 1_500_000), (7, 7)])
def test_counts(text, count):
    assert units.count(text) == count


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0 s"), (0.9994, "999 ms"), (0.9996, "1 s"), (150, "2.5 min"), (7200, "2.0 h")]
)
def test_a_duration_is_shown_in_the_unit_that_suits_it(seconds, text):
    assert units.show_seconds(seconds) == text


@pytest.mark.parametrize(
    "args",
    [
        ("run", "--config", "c.yaml"),
        ("run", "--users", "1.000"),
        ("run", "--set", "system_tokens=1.000"),
        ("run", "--sim", "max_running=1.000"),
        ("ab", "--tool-checks", "1.000"),
        ("sweep", "--slo", "errors<1%", "--levels", "500,1.000"),
        ("size", "--people", "1.000", "--model", "llama-3.3-70b"),
    ],
    ids=" ".join,
)
def test_case_62_a_count_with_a_dot_for_thousands_is_refused(args):
    Path("c.yaml").write_text("users: 1.000")
    assert_refused(invoke(*args), "'1.000' is ambiguous", "write 1000, or 1 ")
