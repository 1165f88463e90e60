"""`loadgen history`, on run folders."""

import json
from pathlib import Path
from random import Random

import pytest
from support.browser import opened
from support.command import assert_refused, invoke
from support.synthetic import Synthetic

from loadgen.report.run.files import write_reports

DAY_S = 86_400


@pytest.fixture(scope="module")
def model_run(tmp_path_factory):
    path = Synthetic(duration_s=60).add_calls(120).write(tmp_path_factory.mktemp("model") / "run")
    write_reports(path)
    return {name: (path / name).read_text() for name in ("run.json", "summary.json")}


@pytest.fixture
def night(model_run):
    def write(number, slowdown=1.0, users=4, version="1.0", **changes):
        description = json.loads(model_run["run.json"])
        description["job"] |= {"epoch": 1.7e9 + number * DAY_S, "seed": number, "users": users}
        description["server"]["version"] = version
        summary = json.loads(model_run["summary.json"]) | changes
        summary["tpot_s"]["p50"] *= slowdown * Random(number).lognormvariate(0, 0.015)
        path = Path(f"nights/{users}-users-{number}")  # as text, these sort out of order
        path.mkdir(parents=True)
        (path / "run.json").write_text(json.dumps(description))
        (path / "summary.json").write_text(json.dumps(summary))

    return write


def history(*flags):
    return invoke("history", "nights", "--json", *flags)


def test_a_lasting_step_is_named_with_its_engine_version_until_it_is_accepted(night):
    for number in range(20):
        night(number, *((1.15, 4, "<i>2.0") if number >= 12 else ()))
    result = history("--out", "out")
    assert result.status == 1
    (change,) = result.json["changes"]
    assert (change["run"], change["metric"]) == ("4-users-12", "tpot_p50")
    assert change["ratio"] == pytest.approx(1.15, abs=0.02)
    with opened(Path("out/history.html")) as page:
        assert "The engine went from 1.0 to <i>2.0" in page.inner_text("#answer")
        assert page.locator(".chart svg").count() > 0
    assert history("--since", "4-users-12").status == 0


@pytest.mark.parametrize(("slowdown", "until"), [(1.3, 14), (0.7, 20)])
def test_a_regression_that_was_put_right_and_a_gain_exit_0(night, slowdown, until):
    for number in range(20):
        night(number, slowdown if 8 <= number < until else 1.0)
    result = history()
    assert result.status == 0
    assert result.json["changes"][0]["run"] == "4-users-8"


def test_one_very_bad_night_does_not_shrink_a_later_step(night):
    for number in range(30):
        night(number, 3.0 if number == 7 else 1.15 if number >= 21 else 1.0)
    assert history().status == 1


def test_a_load_that_is_no_longer_run_decides_nothing(night):
    for number in range(10):
        night(number, 1.5 if number >= 6 else 1.0)
    for number in range(10, 16):
        night(number, users=40)
    assert history().status == 0
    night(16, 1.5)
    night(17, users=40)
    assert history().status == 1


def test_a_latest_run_that_cannot_be_read_is_no_pass(night):
    for number in range(8):
        night(number)
    Path("nights/4-users-7/run.json").write_text("{")
    assert history().status == 3


def test_unlike_loads_are_kept_apart(night):
    for number in range(16):
        night(number, *((2.0, 40) if number >= 8 else ()))
    result = history()
    assert (result.status, result.json["changes"]) == (0, [])
    assert [series["valid_runs"] for series in result.json["series"]] == [8, 8]


def test_an_invalid_run_is_not_judged_and_a_damaged_one_is_named(night):
    for number in range(8):
        night(number)
    night(8, 5.0, valid=False, invalid_reasons=["The client ran late."])
    Path("nights/4-users-0/run.json").write_text("{")
    result = history()
    assert (result.status, result.json["changes"]) == (3, [])
    assert [run["run"] for run in result.json["unread"]] == ["4-users-0"]


def test_too_few_runs_are_inconclusive_and_a_run_with_no_summary_is_read_from_its_records():
    Synthetic(duration_s=60).add_calls(120, ttft_s=0.25).write("nights/first")
    result = history()
    assert result.status == 3
    assert result.json["runs"][0]["metrics"]["ttft_p50"] == 0.25


def test_a_folder_with_no_runs_is_refused():
    Path("nights").mkdir()
    assert_refused(history("--out", "out"), "holds no run folder")
