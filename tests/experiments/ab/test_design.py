"""What each arm of an A/B experiment is given."""

import pytest
from support.command import assert_refused, invoke
from support.flags import WORDS, design_of, each_with, repeated


def arm_b(*changes, shared=(), config=None):
    return design_of(*shared, *each_with("--b-set", changes), config=config).arms["b"]


@pytest.mark.parametrize("word", WORDS)
def test_case_62_an_arms_text_is_kept_as_typed(word):
    settings = arm_b(f"tag={word}", f"model={word}", f"header.x-team={word}")
    assert settings.header == {"x-team": word}
    assert settings.tag == repeated(settings).tag == word
    assert settings.model == repeated(settings).model == [word]


@pytest.mark.parametrize("text", ["null", "a #1", "a: b", "*a"])
def test_case_62_an_arms_tag_needs_no_quotes(text):
    assert arm_b(f"tag={text}").tag == text


@pytest.mark.parametrize(
    "change",
    ["extra_body.kwargs.x=1", "extra-body.kwargs.x=1", "extra_body.kwargs={x: 1}", "extra_body={kwargs: {x: 1}}"],
)
def test_case_56_an_arm_keeps_the_fields_that_both_share(change):
    settings = arm_b(change, shared=("--extra-body", "kwargs={x: 0, y: 2}", "--extra-body", "y=3"))
    assert settings.extra_body == {"kwargs": {"x": 1, "y": 2}, "y": 3}


def test_case_56_each_layer_of_an_arm_keeps_the_others_keys():
    config = "header: ['a: 1']\nsim: {replicas: 3}\nb: {header: ['b: 2'], sim: {cost_scale: 2}, extra_body: {y: 1}}"
    settings = arm_b("header.c=3", "header=d: 4", "sim={max_running: 8}", "extra_body={x: 1}", config=config)
    assert settings.header == {"a": "1", "b": "2", "c": "3", "d": "4"}
    assert settings.sim == {"replicas": 3, "cost_scale": 2, "max_running": 8}
    assert settings.extra_body == {"x": 1, "y": 1}


def test_an_arms_url_replaces_only_the_target_that_a_config_file_gives():
    arms = design_of("--b", "http://newer", config="a: http://old\nb: {target: 'http://new', model: m}").arms
    assert arms["a"].target == "http://old"
    assert arms["b"].target == "http://newer"
    assert arms["b"].model == ["m"]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--a", "http://127.0.0.1:1"], "Only one arm"),
        (["--b-set", "users=3"], "same work"),
        (["--b-set", "modle=x"], "'model'"),
        (["--deploy-a", "true"], "--deploy-b"),
        (["--vary", "model"], "affinity"),
        (["--trials", "0"], "trials"),
        (["--resume"], "no experiment"),
    ],
)
def test_bad_input(args, words):
    assert_refused(invoke("ab", *args, "--out", "out"), words)
