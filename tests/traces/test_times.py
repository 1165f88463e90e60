"""A trace's times are all read one way."""

import pytest
from support.traces import jsonl, saved, session_call, steps

from loadgen.errors import BadInput
from loadgen.traces.source import read_trace


def timed(times, header="TIMESTAMP,ContextTokens,GeneratedTokens"):
    return header + "\n" + "".join(f"{time},100,10\n" for time in times)


def starts_s(path):
    return [session.start_s for session in read_trace(path).recorded]


@pytest.mark.parametrize(
    ("times", "expected_s"),
    [
        ([20260301120000, 20260301120030, 20260301120100], [0, 30, 60]),
        ([20260301120059999, 20260301120100250], [0, 0.251]),
        (["20260301120059.5", "20260301130100+01:00"], [0, 0.5]),
        ([202603011259, 202603011300], [0, 60]),
        ([260301125959, 260301130000], [0, 1]),
        ([20260228, 20260301], [0, 86400]),
        ([20001, 20002], [0, 1]),
        ([19999, 20001, 80001], [0, 2, 60002]),
        ([45000.25, 45001.5, 45003.125], [0, 1.25, 2.875]),
        ([99_999_999_000, 100_000_001_000, 100_000_002_000], [0, 2, 3]),
        (["1.772366400E+09", "1.772366430E+09"], [0, 30]),
        (["01/02/2026 23:59:59", "02/02/2026 00:00:01", "13/02/2026 00:00:00"], [0, 2, 11 * 86400 + 1]),
        (["01.02.2026", "02.02.2026"], [0, 86400]),
        (["2026.02.28", "2026.03.01"], [0, 86400]),
        (["01.02.2026 00:00:00", "01.13.2026 00:00:00"], [0, 11 * 86400]),
    ],
)
def test_case_60_a_column_is_read_one_way(tmp_path, times, expected_s):
    assert starts_s(saved(tmp_path, timed(times))) == pytest.approx(expected_s, abs=1e-4)


@pytest.mark.parametrize("times", [[20260301120059, 20260301120101], [1772366400000, 1772366402000]])
def test_case_60_in_a_format_of_offsets(tmp_path, times):
    assert starts_s(saved(tmp_path, timed(times, "Timestamp,Request tokens,Response tokens"))) == [0, 2]


def test_case_60_starts_and_ends_of_a_whole_folder_are_read_together(tmp_path):
    saved(tmp_path, jsonl([session_call(46000.5, 46002)]), "pages/1.jsonl")
    saved(tmp_path, jsonl([session_call(46005, 46006, 1)]), "pages/2.jsonl")
    assert [(step.wait_s, step.blocks.duration_s) for step in steps(tmp_path / "pages")] == [(0, 1.5), (3, 1)]
    workload = read_trace(tmp_path / "pages")
    assert workload.trace.origin_s is None
    assert "read as seconds" in workload.trace.notes[0]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1772366400, 1772366401, 5], "line 4: the time 5 is not a date"),
        (["2026-03-01 12:00:00", 20001], "line 3: the time 20001 is not a date"),
        ([1772366400, 1772366401, 9772366402], "line 4: the time 9772366402 is no date in the unit"),
        ([20260301120000, 20261301120000], "line 3: .* neither YYYYMMDDhhmmss nor Unix time"),
        (["2.02603E+13"], "line 2: .* a spreadsheet rounded it"),
        (["13/02/2026 10:00:01", "02/14/2026 10:00:01"], "line 2: .* day first, and that of line 3"),
    ],
)
def test_case_60_a_column_that_no_one_reading_fits_is_refused(tmp_path, times, message):
    with pytest.raises(BadInput, match=message):
        read_trace(saved(tmp_path, timed(times)))


@pytest.mark.parametrize(
    "times",
    [
        [46082.5, 46082.500347222],
        [46082.5, "2026-03-01 12:00:30"],
        *([1772366400 * unit, 1772366430 * unit] for unit in (1, 10**3, 10**6, 10**9)),
    ],
)
def test_unix_time_and_spreadsheet_days_are_dates(tmp_path, times):
    path = saved(tmp_path, timed(times))
    assert starts_s(path) == pytest.approx([0, 30], abs=1e-3)
    assert read_trace(path).trace.origin_s == 1772366400
