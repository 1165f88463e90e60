"""A folder with a file that is cut or missing is never taken for a whole one."""

import json
from pathlib import Path

import pytest
from support.command import TINY, invoke, run
from support.synthetic import Synthetic

from loadgen.analysis.client.validity import ProblemKind
from loadgen.analysis.summary import analyse
from loadgen.errors import BadInput
from loadgen.store.run import load
from loadgen.store.warnings import WarningKind


def whole_run(name):
    synthetic = Synthetic(duration_s=20).add_calls(40)
    return synthetic.add_engine(**synthetic.counters()).write(name)


def keep_first_half(path):
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[: len(lines) // 2]))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("calls.jsonl", keep_first_half),
        ("calls.jsonl", Path.unlink),
        ("chunks.bin", Path.unlink),
        ("events.jsonl", keep_first_half),
    ],
)
def test_case_63_a_file_that_is_cut_or_missing_is_named(name, damage):
    damage(whole_run("run") / name)
    summary = analyse(load(Path("run"))).figures
    (problem,) = summary.problems
    assert problem.kind == ProblemKind.INCOMPLETE
    assert name in problem.message
    assert summary.stalls.count == 0


def test_case_63_neither_a_report_nor_a_comparison_passes_it():
    keep_first_half(whole_run("damaged") / "calls.jsonl")
    report = invoke("report", "damaged", "--json")
    assert report.status == 3
    assert json.loads(report.stdout)["complete"] is False
    compared = invoke("compare", "damaged", whole_run("whole"))
    assert compared.status == 3
    assert "calls.jsonl" in compared.stdout


def test_case_63_lost_calls_that_had_no_output_are_noticed(serve):
    server = serve(lambda exchange: exchange.refuse(500, "no") if exchange.number == 2 else exchange.answer())
    folder = run(*TINY, "--sessions", 3, "--users", 1, "--target", server.url).folder
    lines = (folder / "calls.jsonl").read_text().splitlines(keepends=True)
    (folder / "calls.jsonl").write_text("".join(lines[:-1]))
    assert load(folder).inconsistency == "calls.jsonl has 2 calls, and the run wrote 3"


def test_case_63_samples_that_stop_early_are_not_a_missing_replica():
    keep_first_half(whole_run("run") / "samples.jsonl")
    (warning,) = analyse(load(Path("run"))).figures.warnings
    assert warning.kind == WarningKind.SAMPLES_STOP_SHORT


@pytest.mark.parametrize("key", ["settings", "server", "sources", "command"])
def test_case_63_a_description_that_lacks_a_part_is_named(key):
    synthetic = Synthetic()
    del synthetic.run_json[key]
    with pytest.raises(BadInput, match=f"run.json is damaged.*{key}"):
        load(synthetic.write("run"))
