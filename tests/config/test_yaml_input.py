"""YAML means what was typed, and a slip in it is named."""

from pathlib import Path

import pytest
from support.flags import WORDS, repeated, settings_of

from loadgen.errors import BadInput
from loadgen.workload.library import load_profile

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


def profile_of(text):
    Path("mine.yaml").write_text(text)
    return load_profile("mine.yaml")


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
    with pytest.raises(BadInput, match=cause):
        profile_of(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("turns: 2\nturns: 3", "line 2.*given twice"),
        ("tools:\n\tcount: 2", "spaces, not tabs"),
        ("", "empty"),
        ("think_time: 1:30", "not a duration"),
        ("turns: {median: 5, mean: 2}", "mean cannot be below"),
        ("turns: {p50: 5, p90: 2}", "higher percentile"),
        ("turns: {median: 5}", "two or more percentiles"),
        ("user_tokens: 5s", "not a count"),
        ("user_tokens: 1B", "over the limit"),
        ("tools: {count: 50, tokens: 100}", "at least 3,000 tokens"),
        ("extends: mine.yaml", "extends itself"),
        ("mix: {team: 1}", "another mix"),
        (BOMB, "expands to over"),
        ("#" * (2 << 20), "over the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_profiles(text, message):
    with pytest.raises(BadInput, match=message):
        profile_of(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_profile_reads_alike_in_any_encoding(encoding):
    text = "extends: copilot\r\n# café\r\ntools: {order: filtered}\r\nthink_time: 1m30s\r\n"
    Path("mine.yaml").write_bytes(text.encode(encoding))
    expected = load_profile("copilot", {"name": "mine", "tools.order": "filtered", "think_time": 90})
    assert load_profile("mine.yaml") == expected


def test_numbers_and_switches_are_read_in_any_spelling():
    config = "seed: 0x2A\nrate: 1.500\naffinity: no\ncalibration: Off\ngateway_features: yes\nsessions: 1_000"
    settings = settings_of("--sim", "affinity=off", "--sim", "cost_scale=0.10", config=config)
    assert settings.seed == 42
    assert settings.rate == 1.5
    assert settings.sessions == 1000
    assert settings.affinity is False
    assert settings.calibration == "off"
    assert settings.gateway_features is True
    assert settings.public()["sim"] == {"affinity": False, "cost_scale": 0.1}


def test_a_profile_may_use_anchors_and_leading_zeros():
    profile = profile_of("turns: &n {median: 2, mean: 6.125}\ncalls: {<<: *n, max: 010}\nintensity: 1.000")
    assert profile.model_dump(mode="json")["calls"] == {"median": 2, "mean": 6.125, "max": 10}


@pytest.mark.parametrize("word", WORDS)
def test_case_62_text_is_kept_as_typed(word):
    settings = settings_of(config=f"tag: {word}\nmodel: [{word}]\nheader: {{x-team: {word}}}")
    assert settings.header == {"x-team": word}
    assert settings.tag == repeated(settings).tag == word
    assert settings.model == repeated(settings).model == [word]
    assert load_profile("fixed", settings_of("--set", f"name={word}").set).name == word
