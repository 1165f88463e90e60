"""Traces whose counts, times or quotes cannot be taken at their word, and traces too large to take in."""

import gzip
import json
import tracemalloc
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import yaml
from support.command import loadgen
from support.traces import FORMS, as_table, figures, jsonl, saved

from loadgen.errors import BadInput
from loadgen.traces.excerpt import Excerpt
from loadgen.traces.source import read_trace
from loadgen.workload.fitting import refine
from loadgen.workload.fitting.profile import fit_profile

NOON = datetime(2026, 3, 1, 12)
MOONCAKE = '{"timestamp": 1, "input_length": 512, "output_length": 1, "hash_ids": [1]}\n'
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens,Note\n2026-03-01 12:00:00.5,100,10,a\n"


@pytest.fixture
def fit(monkeypatch):
    """The YAML and the figures, from one round over a few sessions."""
    for name, value in {"_ROUNDS": 1, "_SAMPLE_CALLS": 100, "_SAMPLE_SESSIONS": 10}.items():
        monkeypatch.setattr(refine, name, value)
    return lambda path: fit_profile(read_trace(path))


def noted(found, words):
    return any(words in note for note in found["notes"])


def steps(path):
    return [step for session in read_trace(path).recorded for step in session.steps]


def spend(start, end, number=0, **more):
    lengths = {"prompt_tokens": 1000 + 400 * number, "completion_tokens": 300}
    return {"startTime": start, "endTime": end, "session_id": "s"} | lengths | more


def at(seconds):
    return str(NOON + timedelta(seconds=seconds))


# Output counts


def answer(number, count, stop_reason, content, **more):
    usage = {"input_tokens": 1000 + 700 * number, "output_tokens": count}
    message = {"id": f"m{number}", "stop_reason": stop_reason, "content": content, "usage": usage}
    return {"type": "assistant", "sessionId": "s", "timestamp": at(7.1 * number), "message": message} | more


WORDS = [{"type": "text", "text": "word " * 400}]
SUBAGENT = [answer(number, 1, None, WORDS, isSidechain=True, agentId="a") for number in range(2, 7)]


def test_case_51_placeholder_counts_set_no_length(tmp_path, fit):
    path = saved(tmp_path, jsonl([answer(0, 450, "tool_use", WORDS), answer(1, 450, "end_turn", WORDS), *SUBAGENT]))
    text, fitted = fit(path)
    assert yaml.safe_load(text)["output_tokens"] == 450
    assert noted(fitted, "5 of 7 calls are unknown: they are placeholders")
    assert (fitted["trace"]["output_tokens"]["total"], fitted["trace"]["calls_with_unknown_output"]) == (900, 5)
    assert [step.output_tokens for step in steps(path)] == [450] * 2 + [500] * 5


def test_case_51_with_no_true_count_the_output_is_unknown(tmp_path, fit):
    text, fitted = fit(saved(tmp_path, jsonl(SUBAGENT)))
    assert fitted["trace"]["output_tokens"]["p50"] is None and "output_tokens" in fitted["trace"]["missing"]
    assert "# output_tokens is a guess" in text


def test_case_51_only_counts_that_the_reply_contradicts_are_doubted(tmp_path):
    tool_call = [{"type": "tool_use", "id": "t", "input": {"path": "a"}}]
    records = [
        answer(0, 1, "end_turn", [{"type": "text", "text": "OK"}]),
        answer(1, 480, None, WORDS),
        *(answer(2, count, stop, WORDS) for count, stop in ((1, None), (470, "end_turn"), (1, None))),
        *[answer(3, 460, "end_turn", WORDS)] * 5,
        answer(4, 3, None, tool_call),
        answer(5, 2, "end_turn", WORDS),
    ]
    found = figures(saved(tmp_path, jsonl(records)))
    assert (found["output_tokens"]["total"], found["calls_with_unknown_output"]) == (1 + 480 + 470 + 460, 2)


REPLY = json.dumps({"choices": [{"message": {"content": "word " * 400}}]})
RUN_CALL = {"session": 1, "agent": "main", "phase": "measure", "outcome": "ok", "start_s": 1, "due_s": 1}
RUN_CALL |= {"duration_s": 1, "prompt_tokens": 9, "output_tokens": 300, "planned_output_tokens": 300, "chunks": 300}
WEKA_CALL = {"t": 0, "in": 64, "out": 300, "hash_ids": [1]}


@pytest.mark.parametrize(
    ("sound", "change"),
    [
        (spend(at(1), at(9)), {"completion_tokens": 0}),
        (spend(at(1), at(9)), {"completion_tokens": 3, "response": REPLY}),
        (spend(at(1), at(9)), {"completion_tokens": 1, "completionStartTime": at(2)}),
        (spend(at(1), at(9)), {"completion_tokens": 78, "proxy_server_request": '{"max_tokens": 12}'}),
        (spend(at(1), at(9)), {"completion_tokens": 900_000}),
        (RUN_CALL, {"output_tokens": 780}),
        (RUN_CALL, {"output_tokens": 1}),
        (FORMS[4] | {"output_tokens": 300}, {"output_tokens": 0}),
        (json.loads(MOONCAKE) | {"output_length": 300}, {"output_length": 9_999_999}),
        ({"requests": [WEKA_CALL]}, {"requests": [WEKA_CALL | {"out": 9_999_999}]}),
    ],
)
def test_case_51_impossible_counts_in_any_log(tmp_path, sound, change):
    found = figures(saved(tmp_path, jsonl([sound, sound | change])))
    assert (found["calls"], found["output_tokens"]["mean"]) == (2, 300)
    assert noted(found, "1 of 2 calls are unknown")


def test_case_51_a_column_of_ones_is_noted_and_one_of_zeros_is_not_fitted(tmp_path, fit):
    assert noted(figures(saved(tmp_path, MOONCAKE * 3)), "If those counts are placeholders")
    with pytest.raises(BadInput, match="no output lengths to fit"):
        fit(saved(tmp_path, AZURE.replace(",10,", ",0,")))


# Time columns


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
        (["01.02.2026 00:00:00", "01.13.2026 00:00:00"], [0, 11 * 86400]),
    ],
)
def test_case_60_a_column_is_read_one_way(tmp_path, times, expected_s):
    assert starts_s(saved(tmp_path, timed(times))) == pytest.approx(expected_s, abs=1e-4)


@pytest.mark.parametrize(
    "times",
    [
        [46082.5, 46082.500347222],
        [46082.5, "2026-03-01 12:00:30"],
        *([1772366400 * unit, 1772366430 * unit] for unit in (1, 10**3, 10**6, 10**9)),
    ],
)
def test_unix_time_and_spreadsheet_days_are_dates(tmp_path, times):
    assert starts_s(path := saved(tmp_path, timed(times))) == pytest.approx([0, 30], abs=1e-3)
    assert read_trace(path).trace.origin_s == 1772366400


@pytest.mark.parametrize("times", [[20260301120059, 20260301120101], [1772366400000, 1772366402000]])
def test_case_60_in_a_format_of_offsets(tmp_path, times):
    assert starts_s(saved(tmp_path, timed(times, "Timestamp,Request tokens,Response tokens"))) == [0, 2]


def test_case_60_starts_and_ends_of_a_whole_folder_are_read_together(tmp_path):
    saved(tmp_path, jsonl([spend(46000.5, 46002)]), "pages/1.jsonl")
    saved(tmp_path, jsonl([spend(46005, 46006, 1)]), "pages/2.jsonl")
    assert [(step.wait_s, step.blocks.duration_s) for step in steps(tmp_path / "pages")] == [(0, 1.5), (3, 1)]
    workload = read_trace(tmp_path / "pages")
    assert workload.trace.origin_s is None and "read as seconds" in workload.trace.notes[0]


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


# Quotes


def noted_rows(notes, end="\n"):
    rows = [f"{at(number + 0.5)},100,10,{notes.get(number, 'a')}" for number in range(1, 25)]
    return "\n".join([AZURE.splitlines()[0], *rows]) + end


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (noted_rows({3: '"open'}), 4),
        (noted_rows({3: '"open'}, end=""), 4),
        (noted_rows({23: '"open'}, end=""), 24),
        (noted_rows({24: '"open'}), 25),
        (noted_rows({3: '"open', 9: '"closed"'}), 4),
        (noted_rows({3: '"open', 9: '27"'}), 4),
        (noted_rows({3: '"open'}).replace(",", ";"), 4),
        (noted_rows({}).replace(f"{at(3.5)},", f'{at(3.5)},"'), 4),
        (noted_rows({3: '"a"'}).replace(f"{at(3.5)},", f'{at(3.5)},"'), 4),
        (MOONCAKE + MOONCAKE.replace('hash_ids"', "hash_ids") + "\n" * 5000 + MOONCAKE, 2),
    ],
    ids=range(10),
)
def test_case_61_an_unclosed_quote_is_named_by_its_line(tmp_path, content, line):
    with pytest.raises(BadInput, match=f"line {line}: (a quote opens|not valid JSON)"):
        read_trace(saved(tmp_path, content))


def test_cells_of_many_lines_loose_quotes_and_a_cut_download_are_read(tmp_path):
    notes = {2: '"one, two,\n\nthree, ""four"", five, six\n"', 3: '"a" b', 4: '27" wide', 24: '"cut\nher'}
    found = figures(saved(tmp_path, noted_rows(notes, end="")))
    assert (found["calls"], found["skipped"]) == (23, {"a cut last line": 1})


# Coarse times


def cut_logs(write, every_s=9.3, took_s=4.1):
    times = [[NOON + timedelta(seconds=every_s * number + after) for after in (0, took_s)] for number in range(24)]
    return [spend(write(start), write(end), number) for number, (start, end) in enumerate(times)]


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
    found = figures(path := saved(tmp_path, as_table(rows)))
    assert [found[name]["p50"] for name in ("tool_time_s", "think_time_s", "calls_per_turn")] == [None] * 3
    assert "times" in found["missing"]["tool_time_s"] and noted(found, "too coarse for pauses")
    (replayed,) = Excerpt().of(read_trace(path)).recorded
    for sent in (steps(path), replayed.steps):
        assert [(step.prompt_tokens, step.wait_s) for step in sent] == [(1000 + 400 * n, 0) for n in range(24)]


def test_case_61_a_profile_takes_no_pause_from_coarse_times(tmp_path, fit):
    text, fitted = fit(saved(tmp_path, as_table(cut_logs(to_the_minute))))
    assert not yaml.safe_load(text).keys() & {"tool_time", "think_time", "calls_per_turn"}
    assert "# tool_time is not fitted" in text and noted(fitted, "cut to the minute")
    assert (fitted["sizing"]["duty_cycle"], fitted["sizing"]["calls_per_hour_of_work"]) == (None, None)


def test_case_61_whole_seconds_hide_only_tools_that_are_quicker(tmp_path):
    def tool_time_s(every_s):
        rows = cut_logs(lambda date: f"{date:%Y-%m-%d %H:%M:%S}", every_s)
        return figures(saved(tmp_path, as_table(rows)))["tool_time_s"]["p50"]

    assert (tool_time_s(4.3), tool_time_s(9.1)) == (None, 5)


def test_case_61_a_replay_warns_of_coarse_times_and_unknown_counts(tmp_path):
    rows = [spend("2026-03-01 12:00", "2026-03-01 12:00", n, completion_tokens=count) for n, count in enumerate((4, 0))]
    result = loadgen("replay", saved(tmp_path, as_table(rows)), "--sim", "cost_scale=0.01", "--out", "out")
    result.folder = Path("out")
    assert result.warned("cut to the minute") and result.warned("1 of 2 calls are unknown")
    assert [call["output_tokens"] for call in result.calls] == [4, 4]


# Size


def packed(start, unit, megabytes, end=""):
    """Members of a gzip follow one another, so a large one is quick to make."""
    megabyte = gzip.compress((unit * ((1 << 20) // len(unit))).encode())
    return gzip.compress(start.encode()) + megabyte * megabytes + gzip.compress(end.encode())


@pytest.fixture
def small_limits(monkeypatch):
    """The real ones take seconds to reach."""
    monkeypatch.setattr("loadgen.traces.limits.MAX_RECORD_BYTES", 30 << 20)
    monkeypatch.setattr("loadgen.traces.limits.MAX_COLUMN_BYTES", 10 << 20)
    monkeypatch.setattr("loadgen.traces.limits.MAX_FILLER_LINES", 5000)
    monkeypatch.setattr("loadgen.traces.limits.MAX_FILLER_CHARS", 2 << 20)
    monkeypatch.setattr("loadgen.traces.limits.FREE_RECORDS", 5000)


@pytest.mark.parametrize(
    ("start", "unit", "megabytes", "end"),
    [
        (MOONCAKE[:-4], "1000,", 12, "1]}\n"),
        ('{\n"requests": [\n', "{},\n", 12, "{}]}"),
        (MOONCAKE + '{"text": "', "x", 12, '\U0001f600"}\n'),
        (MOONCAKE + '{"text": "', "x", 12, '\\ud83d\\ude00"}\n'),
        (AZURE[:-1], "x", 12, "\n"),
        (AZURE[:-1], ",", 12, "\n"),
        ("timestamp;input_length;output_length;hash_ids\n1;512;1;[", "[],", 2, "1]\n"),
    ],
    ids=["array", "many lines", "wide string", "escaped", "cell", "cells", "JSON in a cell"],
)
def test_case_66_a_huge_record_is_refused_before_it_fills_memory(tmp_path, small_limits, start, unit, megabytes, end):
    path = saved(tmp_path, packed(start, unit, megabytes, end))
    read_trace(saved(tmp_path, AZURE, "imports.csv"))
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match=r"line \d: .* would take over \d0 MiB of memory"):
            read_trace(path)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def test_case_66_an_array_of_240_mib_at_the_real_limit(tmp_path):
    with pytest.raises(BadInput, match="line 1: one record would take over 600 MiB"):
        read_trace(saved(tmp_path, packed(MOONCAKE[:-4], "0,", 240, "0]}\n")))


@pytest.mark.parametrize(
    ("start", "unit", "megabytes", "limit"),
    [
        ("", "\n", 1, "5,000 blank or empty lines"),
        (MOONCAKE, "\n", 1, "5,000 blank or empty lines"),
        (MOONCAKE, "# a comment\n", 1, "5,000 blank or empty lines"),
        (AZURE, ",,,\r\n", 1, "5,000 blank or empty lines"),
        (AZURE, AZURE.splitlines()[0] + "\n", 1, "5,000 blank or empty lines"),
        ("[" + MOONCAKE, "\n", 3, "2 MiB of blank space"),
        (MOONCAKE, " " * 5000 + "\n", 3, "2 MiB of blank space"),
        (MOONCAKE, "{}\n", 1, "records, over the limit"),
        ("", MOONCAKE, 2, "records, over the limit"),
    ],
    ids=range(9),
)
def test_case_66_text_without_end_is_refused(tmp_path, small_limits, start, unit, megabytes, limit):
    with pytest.raises(BadInput, match=limit):
        read_trace(saved(tmp_path, packed(start, unit, megabytes)))


def test_case_66_a_folder_shares_one_limit_and_nested_compression_is_named(tmp_path, small_limits):
    for name in "ab":
        path = saved(tmp_path, MOONCAKE + "\n" * 3000, f"logs/{name}.jsonl")
    assert len(read_trace(path).recorded) == 1
    with pytest.raises(BadInput, match=r"b\.jsonl, line .* blank or empty lines"):
        read_trace(path.parent)
    with pytest.raises(BadInput, match="compressed more than once"):
        read_trace(saved(tmp_path, gzip.compress(gzip.compress(MOONCAKE.encode()))))


def test_a_page_over_the_limit_is_read_row_by_row(tmp_path, small_limits, monkeypatch):
    monkeypatch.setattr("loadgen.traces.limits.MAX_RECORD_BYTES", 3 << 20)
    rows = [spend(at(number), at(number + 0.5), messages="x" * 30_000) for number in range(100)]
    page = {"page": 1, "data": rows, "total": 200, "next": None}
    found = figures(saved(tmp_path, jsonl([page, page])))
    assert (found["calls"], found["skipped"]) == (200, {})
