"""The settings of a run: what they take from the environment, and what is stored of them."""

import json

from hypothesis import given
from hypothesis import strategies as st
from support.flags import WORDS, repeated

from loadgen.config.settings import resolve

SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)
TEXTS = st.text(max_size=8) | st.sampled_from([*WORDS, "null", " a", "a: b", "[", "#", "\u00a0", "\U0001f600"])
JSON = st.recursive(SCALARS | TEXTS, lambda item: st.lists(item) | st.dictionaries(st.sampled_from(WORDS), item))


@given(JSON, st.floats(0.001, 1000))
def test_case_62_the_recorded_command_repeats_the_run(value, rate):
    settings = resolve({"extra_body": {"field": value}, "rate": rate, "sim": {"model": "1.10"}})
    assert repeated(settings).model_dump_json() == settings.model_dump_json()


def test_no_secret_is_stored_or_shown():
    settings = resolve(
        {
            "target": "http://user:private1@gateway/v1?key=private2",
            "proxy": "http://user:private3@proxy:3128",
            "api_key": "private4",
            "metrics_key": "private5",
            "header": ["X-Auth: Bearer private6"],
            "extra_body": {"api_key": "private7", "temperature": 0},
            "metrics": ["http://user:private8@engine/metrics#pod=a"],
            "gpu": ["http://gpus/metrics?token=private9"],
            "replicas": [{"name": "a", "metrics": "http://a?k=private10", "gpus": ["http://g?k=private11"]}],
        }
    )
    assert "private" not in json.dumps(settings.public())
    assert "private" not in repr(settings)
    assert settings.command() == (
        "loadgen run demo --target http://gateway/v1 --header 'x-auth: [hidden]' --proxy http://proxy:3128 "
        """--extra-body 'api_key="[hidden]"' --extra-body temperature=0 """
        "--metrics 'http://engine/metrics#pod=a' --gpu http://gpus/metrics"
    )
    assert set(settings.secrets()) == {"private4", "private5", "private6", "Bearer private6", "private7"}


def test_the_environment_gives_a_target_and_its_keys_but_not_to_the_simulated_fleet(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://gateway/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "general")
    monkeypatch.setenv("LOADGEN_API_KEY", "ours")
    assert resolve({"workload": "smoke"}).target == "http://gateway/v1"
    assert resolve({"workload": "smoke"}).api_key == "ours"
    assert resolve({"workload": "smoke", "api_key": "given"}).api_key == "given"
    assert resolve({"workload": "smoke", "sim": {"replicas": 1}}).api_key is None
    assert resolve({}).target is None
