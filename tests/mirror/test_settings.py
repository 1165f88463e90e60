from pathlib import Path

import pytest
from support.stack import free_port

from loadgen.errors import BadInput
from loadgen.mirror.server import run_mirror
from loadgen.mirror.settings import resolve


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sample": "2"}, "sample"),
        ({"primary": "localhost:{port}"}, "--primary"),
        ({"primary": "http://localhost:{port}"}, "own address"),
        ({"primary": "http://127.0.0.1:{port}", "shadow": "http://127.0.0.1:{port}/"}, "primary itself"),
    ],
)
def test_bad_settings_are_refused_before_it_listens(values, message):
    port = free_port()
    values = {name: value.format(port=port) for name, value in values.items()}
    with pytest.raises(BadInput, match=message):
        run_mirror(resolve({"listen": f"127.0.0.1:{port}"} | values), as_json=False)
    assert not Path("results").exists()


def test_the_stored_command_has_no_secret():
    settings = resolve(
        {"shadow": "http://ann:secret@fleet/v1?key=secret", "shadow_api_key": "secret", "duration": "1m"}
    )
    assert (
        settings.command() == "loadgen mirror --listen 127.0.0.1:4001 --sample 1 --shadow http://fleet/v1 --duration 60"
    )
