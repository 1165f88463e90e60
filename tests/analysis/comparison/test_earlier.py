"""Reading back the settings behind a comparison.json."""

from pathlib import Path

from support.command import FIXTURES
from support.comparisons import arm, compared

from loadgen.analysis.comparison.earlier import read_earlier_mirror_rules, read_earlier_verdict
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.report.comparison.files import write_comparison


def test_the_tolerance_is_read_back():
    limits = {"median": 0.3, "tail": 0.4, "throughput": 0.2, "hit_rate": 0.05, "failures": 0.03}
    write_comparison(Path("verdict"), compared(arm(), arm(), **limits))
    earlier = read_earlier_verdict(Path("verdict"))
    assert earlier.tolerance.model_dump() == Tolerance(**limits).model_dump()
    assert earlier.trials == 1


def test_a_mirror_of_release_0_1_has_its_rules_in_its_verdict():
    rules = read_earlier_mirror_rules(FIXTURES / "released" / "mirror")
    assert rules.shadow_replicas == 2
    assert rules.tolerance.median == 0.5


def test_a_damaged_file_gives_nothing():
    Path("comparison.json").write_text('{"metrics": 3}')
    assert read_earlier_verdict(Path()) is None
    assert read_earlier_mirror_rules(Path()) is None
