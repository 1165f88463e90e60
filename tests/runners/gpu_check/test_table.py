"""Printing the table again, from the folders of two rehearsals."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.command import FIXTURES

from gpu_check.__main__ import main
from gpu_check.comparison import compare_stage
from gpu_check.folder import read_check
from gpu_check.table import table_of

REHEARSAL = FIXTURES / "gpu-check/rehearsal"
STAND_IN = FIXTURES / "gpu-check/stand-in"


def rows_of(text, name):
    rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in text.splitlines())
    return [cells for first, *cells in rows if first == name]


def test_todays_estimates_are_within_3_points_of_a_real_models_steps(capsys):
    main(["show", str(REHEARSAL)])
    text = capsys.readouterr().out
    true_shares = {"decode-heavy": 2.2, "prefill-heavy": 56.4, "saturated": 29.0, "long-context": 38.8}
    for load, true_share in true_shares.items():
        [[_, estimated, true, *_]] = rows_of(text, load)
        assert float(true) == true_share
        assert float(estimated.split()[0]) == pytest.approx(true_share, abs=3)
    assert rows_of(text, "TPOT p50, ms") == [["24.1", "42.4", "-43%"]]
    assert "the twin's costs are extrapolated" in text
    assert "Energy is null: a CPU has no NVML energy counter." in text
    assert "says nothing of any GPU" in text


def test_energy_from_the_stand_in_which_draws_200_watts_whatever_runs(capsys):
    assert main(["show", str(STAND_IN)]) == 0
    time, energy = rows_of(capsys.readouterr().out, "prefill-heavy")
    assert energy[:2] == ["5,000", "5,000"]
    assert float(energy[3]) == pytest.approx(float(time[2]), abs=0.2)


def test_a_miss_and_a_wrong_model_each_fail_the_check():
    check = read_check(STAND_IN)
    load = compare_stage(STAND_IN, check, "prefill-heavy")
    missed = table_of(check, {"prefill-heavy": replace(load, time=replace(load.time, prefill_s=1.0))})
    assert missed.status == 1
    assert "off by more than 3 points in: prefill-heavy" in missed.text
    check.served.disagreement = 0.9
    wrong = table_of(check, {"prefill-heavy": load})
    assert wrong.status == 3
    assert "trust none of these figures" in wrong.text


def test_a_damaged_folder_is_named(capsys):
    folder = Path(shutil.copytree(STAND_IN, "copy"))
    (folder / "prefill-heavy.zip").write_bytes(b"cut")
    assert main(["show", "copy"]) == 3
    assert "prefill-heavy.zip is missing or damaged" in capsys.readouterr().out
    (folder / "check.json").write_text("{")
    assert main(["show", "copy"]) == 2
    assert "check.json is damaged" in capsys.readouterr().err
