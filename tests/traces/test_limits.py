"""Traces that are too large to take in."""

import gzip
import tracemalloc

import pytest
from support.traces import (
    AZURE,
    MOONCAKE,
    at,
    figures,
    jsonl,
    saved,
    session_call,
)

from loadgen.errors import BadInput
from loadgen.traces.source import read_trace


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
    rows = [session_call(at(number), at(number + 0.5), messages="x" * 30_000) for number in range(100)]
    page = {"page": 1, "data": rows, "total": 200, "next": None}
    shown = figures(saved(tmp_path, jsonl([page, page])))
    assert shown["calls"] == 200
    assert shown["skipped"] == {}
