"""Finding a capacity."""

import csv
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import TINY, loadgen

from loadgen.analysis.capacity import level
from loadgen.analysis.capacity.search import HELD, MET, MISSED, bracket, next_load


def searched(judge, start, levels=10):
    tried = []
    while (load := next_load(tried, start, True, levels - len(tried))) is not None:
        tried.append((load, judge(load, tried)))
    return tried, bracket(tried)


@given(st.integers(1, 1000))
def test_a_cliff_within_30_times_the_start_is_found_and_confirmed_in_10_levels(cliff):
    tried, found = searched(lambda load, _: MET if load <= cliff else MISSED, 32)
    assert (
        found.confirmed and found.low <= cliff < found.high <= max(1.1 * found.low, found.low + 1) and len(tried) <= 10
    )


def test_a_failed_repeat_lowers_the_answer_and_a_held_level_is_no_miss():
    _, found = searched(
        lambda load, tried: MET if load < 60 or (load == 64 and (64, MET) not in tried) else MISSED, 32, 16
    )
    assert found.confirmed and found.low < 60
    _, found = searched(lambda load, _: MET if load < 50 else HELD, 32)
    assert (found.high, 45 <= found.low < 50) == (None, True)


def test_a_queue_that_grows_is_drift_and_noise_is_not():
    def drifting(ttft_s):
        same = {"measured": True, "outcome": "ok", "tpot_s": 0.01, "prompt_tokens": 10, "cached_tokens": 9}
        calls = pd.DataFrame({"start_s": range(100), "ttft_s": map(ttft_s, range(100))} | same)
        return level.drift(calls, {"start_s": 0, "seconds": 100})

    assert (drifting(lambda at: at / 50), drifting(lambda at: at // 25 % 2)) == (("TTFT", True), None)


def sweep(*flags):
    result = loadgen("sweep", *flags, "--out", "out", timeout=200)
    return result, json.loads(Path("out/sweep.json").read_text()) if Path("out/sweep.json").exists() else None


def test_a_gateway_bound_fleet_is_named_and_the_sweep_can_be_resumed(fleet):
    url = fleet(replicas=1, cost_scale=0.2, gateway_slots=1, gateway_token_s=0.001)
    flags = (*TINY, "--target", url, "--slo", "ttft.p50<0.25s", "--duration", 2, "--gpus", 2, "--max-idle", 0)
    assert sweep(*flags, "--levels", 1)[0].status == 0 and "--resume" in sweep(*flags, "--levels", 1)[0].stderr
    result, found = sweep(*flags, "--levels", "1,6", "--resume")
    assert (result.status, found["capacity"], found["limit"]) == (0, {"low": 1, "high": 6}, "gateway")
    assert found["upper_bound"] and found["simulated"] and found["people_per_gpu"]["high"] == 3
    rows = list(csv.DictReader(Path("out/sweep.csv").read_text().splitlines()))
    assert (
        len(rows) == len(list(Path("out").glob("*/run.json"))) and "upper bound" in Path("out/sweep.html").read_text()
    )


def test_an_slo_that_even_one_user_misses_says_so(serve):
    result, found = sweep(*TINY, "--target", serve().url, "--slo", "ttft.p50<0.001ms", "--users", 1, "--duration", 0.5)
    assert (result.status, found["capacity"]) == (
        1,
        {"low": None, "high": 1},
    ) and "Even one user misses" in result.stdout


@pytest.mark.parametrize(
    ("message", "text", "levels"),
    [
        ("No deployments available, cooldown_list", "shuts real users out", 0),
        ("Budget has been exceeded", "no evidence", 1),
    ],
)
def test_a_cooldown_stops_it_and_a_keys_limit_is_no_capacity(serve, message, text, levels):
    server = serve(lambda e: e.refuse(429, message) if e.number % 5 == 4 else e.answer())
    result, found = sweep(*TINY, "--target", server.url, "--slo", "errors<5%", "--levels", 2, "--duration", 1)
    assert (result.status, len(found["levels"]), found["capacity"]["high"]) == (
        3,
        levels,
        None,
    ) and text in result.stdout


@pytest.mark.slow
def test_a_thin_level_is_lengthened_up_to_the_cap(serve):
    flags = ("--slo", "ttft.p99<9s", "--levels", 1, "--duration", 0.3, "--max-duration", 0.6)
    result, found = sweep(*TINY, "--target", serve().url, *flags)
    assert [(each["duration_s"], each["lengthened"]) for each in found["levels"]] == [(0.3, True), (0.6, False)]
    assert result.status == 3 and "needs 500 samples" in result.stdout


@pytest.mark.parametrize(("status", "high"), [(503, 2), (401, None)])
def test_overload_in_the_warm_up_is_a_miss_and_a_bad_key_is_not(serve, status, high):
    flags = (
        "--target",
        serve(lambda e: e.refuse(status, "no")).url,
        "--slo",
        "errors<5%",
        "--levels",
        2,
        "--warmup",
        60,
    )
    _, found = sweep(*TINY, *flags)
    assert found["capacity"]["high"] == high and bool(found["stopped"]) == (status == 401)
