"""Settings mean what was typed, in flags, arms and config files, and their layers keep each other's keys."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.command import TINY, loadgen, run

from loadgen.cli.app import load_command
from loadgen.cli.flags import read_flags
from loadgen.config.settings import resolve
from loadgen.errors import BadInput
from loadgen.experiments.ab.design import arm_layer, design_ab
from loadgen.workload.library import load_profile

RUN = load_command("run")
WORDS = ["007", "no", "1.10", "1e3", "true", "True", "off", "7", "0x1F", "1_0", "2026-03-01", "1:30", ".inf", "1.000"]


def flags_of(*args, config=None):
    if config:
        Path("c.yaml").write_text(config)
        args = (*args, "--config", "c.yaml")
    flags = dict(RUN.make_context("run", list(args)).params)
    del flags["as_json"]
    return read_flags(flags, flags.pop("workload"))


def settings_of(*args, config=None):
    return resolve(flags_of(*args, config=config))


def arm_b(*pairs, shared=(), config=None):
    common = flags_of(*shared, config=config)
    return design_ab(common | {"b": arm_layer("b", common.get("b"), None, list(pairs))}).arms["b"]


def repeated(settings):
    return settings_of(*shlex.split(settings.command())[2:])


@pytest.mark.parametrize(
    "args",
    [
        ("run", "--config", "c.yaml"),
        ("run", "--users", "1.000"),
        ("run", "--set", "system_tokens=1.000"),
        ("run", "--sim", "max_running=1.000"),
        ("ab", "--tool-checks", "1.000"),
        ("sweep", "--slo", "errors<1%", "--levels", "500,1.000"),
        ("size", "--people", "1.000", "--model", "llama-3.3-70b"),
    ],
    ids=" ".join,
)
def test_case_62_a_count_with_a_dot_for_thousands_is_refused(args):
    Path("c.yaml").write_text("users: 1.000")
    result = loadgen(*args, timeout=10)
    assert result.status == 2 and "'1.000' is ambiguous" in result.stderr and "write 1000, or 1 " in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tool_time: {median:2s, mean:6s}", "line 1.*space is missing after the colon of 'median:'"),
        ("tool_time:\n  median:2s\n  mean:6s", "tool_time: .*space after each colon"),
        ("tools:\n  count:4", "tools: .*space after each colon"),
        ("turns: 2\ncalls:3\nname: x", "line 2, a space is missing"),
        ("turns:2", "space after each colon"),
        ("user_tokens: {median: 1,500, mean: 2k}", "'500' stands alone, since a comma"),
        ("user_tokens: {median: 1.024, mean: 2k}", "'1.024' is ambiguous"),
        ("system_tokens: 1.000.000", "write 1000000"),
        ("turns: 1.000", "ambiguous"),
        ("```yaml\nturns: 2\n```", "Remove the ``` lines"),
        ("description:\nturns: 2", "description: has no value"),
        ("turns: !!bool maybe", "does not suit its !! tag"),
    ],
)
def test_case_62_a_slip_in_a_profile_is_named(text, cause):
    Path("mine.yaml").write_text(text)
    with pytest.raises(BadInput, match=cause):
        load_profile("mine.yaml")


def test_numbers_and_switches_are_read_in_any_spelling():
    config = "seed: 0x2A\nrate: 1.500\naffinity: no\ncalibration: Off\ngateway_features: yes\nsessions: 1_000"
    settings = settings_of("--sim", "affinity=off", "--sim", "cost_scale=0.10", config=config)
    assert (settings.seed, settings.rate, settings.sessions) == (42, 1.5, 1000)
    assert (settings.affinity, settings.calibration, settings.gateway_features) == (False, "off", True)
    assert settings.public()["sim"] == {"affinity": False, "cost_scale": 0.1}
    Path("mine.yaml").write_text("turns: &n {median: 2, mean: 6.125}\ncalls: {<<: *n, max: 010}\nintensity: 1.000")
    assert load_profile("mine.yaml").calls.given == {"median": 2, "mean": 6.125, "max": 10}


@pytest.mark.parametrize("word", WORDS)
def test_case_62_text_is_kept_as_typed(word):
    config = f"tag: {word}\nmodel: [{word}]\nheader: {{x-team: {word}}}"
    for settings in (settings_of(config=config), arm_b(f"tag={word}", f"model={word}", f"header.x-team={word}")):
        assert (settings.tag, settings.model, settings.header) == (word, [word], {"x-team": word})
        assert (repeated(settings).tag, repeated(settings).model) == (word, [word])
    assert load_profile("fixed", settings_of("--set", f"name={word}").set).name == word


@pytest.mark.parametrize("text", ["null", "a #1", "a: b", "*a"])
def test_case_62_an_arms_tag_needs_no_quotes(text):
    assert arm_b(f"tag={text}").tag == text


def test_case_62_request_fields_are_sent_as_json(serve):
    pairs = {
        "logit_bias={50256: -100}": {"logit_bias": {"50256": -100}},
        "day=2026-03-01": {"day": "2026-03-01"},
        "user=1.10": {"user": "1.10"},
        "team=007": {"team": "007"},
        "note=run #2": {"note": "run #2"},
        "penalty=1.10": {"penalty": 1.1},
        "min_p=1e-5": {"min_p": 1e-5},
        "choices=[yes, no]": {"choices": ["yes", "no"]},
        "kwargs.thinking=no": {"kwargs": {"thinking": False}},
        f"id={10**30}": {"id": str(10**30)},
    }
    server, flags = serve(), [word for pair in pairs for word in ("--extra-body", pair)]
    result = run(*TINY, "--target", server.url, "--sessions", 1, *flags)
    wanted = {name: value for field in pairs.values() for name, value in field.items()}
    assert result.status == 0 and {name: server.load[0][0][name] for name in wanted} == wanted
    assert settings_of(*shlex.split(result.description["command"])[2:]).extra_body == wanted


SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)
TEXTS = st.text(max_size=8) | st.sampled_from([*WORDS, "null", " a", "a: b", "[", "#", "\u00a0", "\U0001f600"])
JSON = st.recursive(SCALARS | TEXTS, lambda item: st.lists(item) | st.dictionaries(st.sampled_from(WORDS), item))


@given(JSON, st.floats(0.001, 1000))
def test_case_62_the_recorded_command_repeats_the_run(value, rate):
    settings = resolve({"extra_body": {"field": value}, "rate": rate, "sim": {"model": "1.10"}})
    assert repeated(settings).model_dump_json() == settings.model_dump_json()


@pytest.mark.parametrize(
    "change",
    ["extra_body.kwargs.x=1", "extra-body.kwargs.x=1", "extra_body.kwargs={x: 1}", "extra_body={kwargs: {x: 1}}"],
)
def test_case_56_an_arm_keeps_the_fields_that_both_share(change):
    settings = arm_b(change, shared=("--extra-body", "kwargs={x: 0, y: 2}", "--extra-body", "y=3"))
    assert settings.extra_body == {"kwargs": {"x": 1, "y": 2}, "y": 3}


def test_case_56_each_layer_of_an_arm_keeps_the_others_keys():
    config = "header: ['a: 1']\nsim: {replicas: 3}\nb: {header: ['b: 2'], sim: {cost_scale: 2}, extra_body: {y: 1}}"
    changes = ("header.c=3", "header=d: 4", "sim={max_running: 8}", "extra_body={x: 1}")
    settings = arm_b(*changes, config=config)
    assert settings.header == {"a": "1", "b": "2", "c": "3", "d": "4"}
    assert settings.sim == {"replicas": 3, "cost_scale": 2, "max_running": 8}
    assert settings.extra_body == {"x": 1, "y": 1}


def test_case_56_flags_keep_a_config_files_keys_and_replace_a_distribution_whole():
    config = "extra_body: {k: {x: 0, y: 2}}\nset: {tools.count: 7, turns: {median: 2, mean: 3, max: 4}}"
    flags = ("--extra-body", "k.x=1", "--set", "tools={order: filtered}", "--set", "turns={p50: 5, p90: 9}")
    settings = settings_of(*flags, config=config)
    profile = load_profile("copilot", settings.set)
    assert settings.extra_body == {"k": {"x": 1, "y": 2}}
    assert (profile.tools.count, profile.tools.order, profile.turns.given) == (7, "filtered", {"p50": 5, "p90": 9})
