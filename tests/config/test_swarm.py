"""Which keys a swarm under Locust may send to the host that its page asks for. Nothing here is contacted."""

from pathlib import Path

import pytest

from loadgen.config.swarm import Options, plan_swarm

HOME = "http://127.0.0.1:1"
AWAY = "http://127.0.0.1:2"


@pytest.mark.parametrize(
    ("launched", "chosen", "key"),
    [
        ({}, {"host": HOME}, None),
        ({"host": HOME}, {"host": f"{HOME}/v1"}, "from-environment"),
        ({"host": HOME}, {"host": HOME.replace("http", "https")}, None),
        ({"settings": "own-key.yaml"}, {"settings": "own-key.yaml"}, "from-file"),
        ({"settings": "own-key.yaml"}, {"settings": "own-key.yaml", "host": HOME}, None),
        ({"host": HOME}, {"settings": "own-key.yaml", "host": HOME}, None),
        ({"host": HOME}, {"settings": "own-key.yaml"}, "from-file"),
        ({"host": HOME}, {"settings": "no-key.yaml"}, None),
    ],
)
def test_case_65_a_key_belongs_to_one_host(monkeypatch, launched, chosen, key):
    monkeypatch.setenv("OPENAI_API_KEY", "from-environment")
    Path("own-key.yaml").write_text(f"target: {AWAY}\napi_key: from-file")
    Path("no-key.yaml").write_text(f"target: {AWAY}")
    assert plan_swarm(Options(**launched), Options(**chosen)).settings.api_key == key
