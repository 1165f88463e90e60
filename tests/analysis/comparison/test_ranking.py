"""`compare` with more than two arms."""

from pathlib import Path
from random import Random

from support.browser import opened
from support.command import assert_refused, invoke
from support.synthetic import Synthetic


def write(name, slowdown=1.0, failures=0, users=4):
    rng = Random(name)
    run = Synthetic(duration_s=60, users=users)
    run.add_calls(
        400,
        ttft_s=lambda _: slowdown * 0.1 * rng.lognormvariate(0, 0.05),
        tpot_s=lambda _: slowdown * 0.01 * rng.lognormvariate(0, 0.05),
        outcome=lambda number: "server_error" if number < failures else "ok",
    )
    return run.write(name)


def test_arms_are_ranked_against_the_first_and_noise_is_told_from_a_difference():
    folders = [write("base"), write("slow", 1.4), write("same", 1.01), write("<b>quick", 0.7), write("other", users=9)]
    result = invoke("compare", *folders, "--out", "out", "--json")
    assert result.status == 1
    ranking = {arm["name"]: arm for arm in result.json["ranking"]}
    assert [(name, arm["rank"]) for name, arm in ranking.items()] == [
        ("<b>quick", 1),
        ("base", 2),
        ("same", 3),
        ("slow", 4),
        ("other", None),
    ]
    assert [name for name, arm in ranking.items() if arm["within_noise"]] == ["same"]
    assert "differ in users" in ranking["other"]["obstacles"][0]
    with opened(Path("out/ranking.html")) as page:
        assert page.locator(".chart svg").count() > 0
        assert page.locator("table").count() == 1
        assert "<b>quick ranks first" in page.inner_text("#answer")


def test_a_quick_arm_that_fails_calls_does_not_lead():
    result = invoke("compare", write("base"), write("failing", 0.5, failures=12), write("slow", 1.2), "--json")
    assert [arm["name"] for arm in result.json["ranking"]] == ["base", "slow", "failing"]


def test_an_experiment_counts_as_its_two_arms(scripted_runs):
    for name in ("one", "two"):
        invoke("ab", "smoke", "--trials", 2, "--out", name)
    names = {arm["name"] for arm in invoke("compare", "one", "two", "--json").json["ranking"]}
    assert names == {"one/a", "one/b", "two/a", "two/b"}


def test_a_folder_that_is_given_twice_is_refused():
    assert_refused(invoke("compare", write("base"), write("new"), "new", "--out", "out"), "given twice")
