"""Times that are too coarse to show pauses."""

from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from support.command import loadgen
from support.fitting import quick_fit
from support.traces import NOON, as_table, figures, noted, saved, session_call, steps

from loadgen.traces.excerpt import ExcerptOptions, take_excerpt
from loadgen.traces.source import read_trace


def cut_logs(write, every_s=9.3, took_s=4.1):
    rows = []
    for number in range(24):
        start = NOON + timedelta(seconds=every_s * number)
        end = NOON + timedelta(seconds=every_s * number + took_s)
        rows.append(session_call(write(start), write(end), number))
    return rows


def to_the_minute(date):
    return f"{date:%Y-%m-%d %H:%M}"


@pytest.mark.parametrize(
    "rows",
    [
        cut_logs(to_the_minute),
        cut_logs(to_the_minute)[::-1],
        cut_logs(lambda date: f"{date:%Y-%m-%d %H:%M}:00"),
        cut_logs(lambda date: f"{date:%Y%m%d%H%M}"),
        cut_logs(lambda date: f"{46082.5 + date.minute / 1440:.5f}"),
        cut_logs(lambda date: f"{date.timestamp():.5E}"),
        cut_logs(to_the_minute)[:12] + cut_logs(str)[12:],
    ],
    ids=["minute", "newest first", "zero seconds", "compact", "serial", "six digits", "half the rows"],
)
def test_case_61_coarse_times_give_no_pauses(tmp_path, rows):
    path = saved(tmp_path, as_table(rows))
    shown = figures(path)
    assert [shown[name]["p50"] for name in ("tool_time_s", "think_time_s", "calls_per_turn")] == [None, None, None]
    assert "times" in shown["missing"]["tool_time_s"]
    assert noted(shown["notes"], "too coarse for pauses")
    (replayed,) = take_excerpt(read_trace(path), ExcerptOptions()).workload.recorded
    for sent in (steps(path), replayed.steps):
        assert [(step.prompt_tokens, step.wait_s) for step in sent] == [(1000 + 400 * n, 0) for n in range(24)]


def test_case_61_a_profile_takes_no_pause_from_coarse_times(tmp_path):
    fitted = quick_fit(saved(tmp_path, as_table(cut_logs(to_the_minute))))
    assert not yaml.safe_load(fitted.text).keys() & {"tool_time", "think_time", "calls_per_turn"}
    assert "# tool_time is not fitted" in fitted.text
    assert noted(fitted.notes, "cut to the minute")
    assert fitted.sizing.duty_cycle is None
    assert fitted.sizing.calls_per_hour_of_work is None


def test_case_61_whole_seconds_hide_only_tools_that_are_quicker(tmp_path):
    def tool_time_s(every_s):
        rows = cut_logs(lambda date: f"{date:%Y-%m-%d %H:%M:%S}", every_s)
        return figures(saved(tmp_path, as_table(rows)))["tool_time_s"]["p50"]

    assert tool_time_s(4.3) is None
    assert tool_time_s(9.1) == 5


def test_case_61_a_replay_warns_of_coarse_times_and_unknown_counts(tmp_path):
    noon = "2026-03-01 12:00"
    rows = [session_call(noon, noon, 0, completion_tokens=4), session_call(noon, noon, 1, completion_tokens=0)]
    result = loadgen("replay", saved(tmp_path, as_table(rows)), "--sim", "cost_scale=0.01", "--out", "out")
    result.folder = Path("out")
    assert result.warned("cut to the minute")
    assert result.warned("1 of 2 calls are unknown")
    assert [call["output_tokens"] for call in result.calls] == [4, 4]
